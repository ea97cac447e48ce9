sources += files('reduce.cpp', 'scan.cpp', 'table.cpp')
