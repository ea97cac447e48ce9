sources += files('chunked_calls.cpp')
