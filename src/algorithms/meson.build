sources += files('direct.cpp', 'host_tree.cpp', 'plan.cpp', 'relayed.cpp', 'topology.cpp')
