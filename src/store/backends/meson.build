sources += files(
  'backend.cpp',
  'file_store.cpp',
  'journal.cpp',
  'listeners.cpp',
  'protocol.cpp',
  'server_core.cpp',
  'table.cpp',
  'tcp_client.cpp',
  'tcp_connection.cpp',
  'tcp_server.cpp')
