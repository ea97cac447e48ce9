sources += files('blocking_driver.cpp', 'completion.cpp', 'join.cpp')
