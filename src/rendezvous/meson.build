sources += files('job.cpp', 'local_socket.cpp', 'meeting.cpp', 'meeting_file.cpp')
