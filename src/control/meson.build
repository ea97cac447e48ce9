sources += files('connect.cpp', 'dialer.cpp', 'full_mesh.cpp')
