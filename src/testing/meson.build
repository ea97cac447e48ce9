sources += files('deadlock_detector.cpp', 'faults.cpp', 'last_calls.cpp', 'rank.cpp', 'test_cluster.cpp')
