sources += files('call.cpp')
