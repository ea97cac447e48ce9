sources += files('direct.cpp', 'hierarchical.cpp', 'host_tree.cpp', 'plan.cpp', 'topology.cpp')
