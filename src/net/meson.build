sources += files(
  'acceptor.cpp',
  'address.cpp',
  'handshake.cpp',
  'host_and_port.cpp',
  'local_socket.cpp',
  'resolver.cpp',
  'stream.cpp',
  'tls.cpp')
