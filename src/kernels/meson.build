sources += files('reduce.cpp', 'table.cpp')
