sources += files('group_state.cpp', 'lifecycle.cpp', 'operation.cpp')
