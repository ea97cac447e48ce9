# Debian's Gloo has no pkg-config file.
gloo = cpp.find_library('gloo', has_headers: 'gloo/context.h', required: get_option('gloo'))
if gloo.found()
  sources += files('gloo.cpp', 'mesh.cpp', 'rounds.cpp', 'tcp_device.cpp', 'wire.cpp')
endif
