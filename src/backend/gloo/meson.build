# Debian's Gloo has no pkg-config file.
gloo = cpp.find_library('gloo', has_headers: 'gloo/context.h', required: get_option('gloo'))

# Gloo calls every version 0.5.0, so only the compiler can tell whether it is one that fits.
gloo_probe = '''
#include "backend/gloo/internals.hpp"
int main() { return tutti::gloo_backend::internals::new_device({}) ? 0 : 1; }
'''
if gloo.found() and not cpp.links(gloo_probe,
  name: 'Gloo has the members that Tutti needs',
  args: '-std=c++20',
  include_directories: private_headers,
  dependencies: [gloo, threads])
  why = 'src/backend/gloo/internals.hpp does not build with this version of Gloo; meson-log.txt has the errors'
  assert(not get_option('gloo').enabled(), why)
  warning('The gloo backend is left out: ' + why)
  gloo = dependency('', required: false)
endif

if gloo.found()
  sources += files('collectives.cpp', 'gloo.cpp', 'group_connections.cpp',
    'loop_descriptors.cpp', 'tcp_device.cpp')
endif
