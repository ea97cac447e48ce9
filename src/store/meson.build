sources += files('open_store.cpp', 'store.cpp', 'store_call.cpp', 'waiting_calls.cpp', 'worker.cpp')
