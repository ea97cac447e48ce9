sources += files('plan.cpp')
