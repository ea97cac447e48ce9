sources += files('acceptor.cpp', 'address.cpp', 'handshake.cpp', 'local_socket.cpp', 'resolver.cpp')
