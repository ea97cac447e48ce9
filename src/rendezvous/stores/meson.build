sources += files(
  'backend.cpp',
  'file_store.cpp',
  'hub.cpp',
  'journal.cpp',
  'listeners.cpp',
  'protocol.cpp',
  'table.cpp',
  'tcp_client.cpp',
  'tcp_connection.cpp',
  'tcp_server.cpp',
)
