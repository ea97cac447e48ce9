sources += files('open_store.cpp', 'store.cpp', 'worker.cpp')
