sources += files('assert.cpp', 'descriptor.cpp', 'error.cpp', 'text.cpp', 'thread.cpp', 'version.cpp')
