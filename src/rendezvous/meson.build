sources += files('address.cpp', 'job.cpp', 'local_socket.cpp', 'meeting.cpp', 'meeting_file.cpp')
