sources += files('connect.cpp', 'full_mesh.cpp')
