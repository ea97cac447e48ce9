sources += files('descriptor.cpp', 'error.cpp', 'text.cpp', 'thread.cpp', 'version.cpp')
