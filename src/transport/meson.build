sources += files('control.cpp', 'shm/arena.cpp', 'shm/host_network.cpp', 'shm/shm_channel.cpp')
