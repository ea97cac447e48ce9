sources += files('connect.cpp', 'dialer.cpp', 'link.cpp', 'overlay.cpp', 'socket_links.cpp')
