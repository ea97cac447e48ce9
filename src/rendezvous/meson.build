sources += files('address.cpp', 'job.cpp', 'local_socket.cpp', 'meeting.cpp', 'meeting_file.cpp')
sources += files('board.cpp', 'launcher.cpp', 'url.cpp', 'variables.cpp', 'venue.cpp')
