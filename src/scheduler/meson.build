sources += files('loop_driver.cpp', 'scheduler.cpp', 'thread_driver.cpp')
