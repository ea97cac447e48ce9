sources += files('assert.cpp', 'descriptor.cpp', 'error.cpp', 'fork.cpp', 'shortage.cpp', 'text.cpp', 'thread.cpp', 'version.cpp')
