sources += files('blocking_driver.cpp', 'completion.cpp', 'continuation.cpp', 'join.cpp', 'thread_loop.cpp')
