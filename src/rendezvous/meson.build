sources += files(
  'address.cpp',
  'advert.cpp',
  'board.cpp',
  'handshake.cpp',
  'job.cpp',
  'launcher.cpp',
  'lobby.cpp',
  'local_socket.cpp',
  'meeting.cpp',
  'message.cpp',
  'url.cpp',
  'variables.cpp',
  'venue.cpp')
