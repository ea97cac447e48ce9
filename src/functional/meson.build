sources += files('functional.cpp', 'gradient_bucketer.cpp')
