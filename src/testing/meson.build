sources += files('cast.cpp', 'faults.cpp', 'last_calls.cpp', 'rank.cpp', 'stillness.cpp')
