project('tutti', 'cpp',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=1.0.1',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'warning_level=3', 'default_library=static'])

fs = import('fs')
cpp = meson.get_compiler('cpp')
add_project_arguments('-Wshadow', '-Wconversion', '-Wno-sign-conversion', language: 'cpp')

# Asio's headers take longer to compile and lint than most files that include them, so a target's files are made one.
as_one_unit = ['unity=on', 'unity_size=100']
# g++ takes those files for headers, in which a coroutine should hold no lambda.
unit_arguments = cpp.get_supported_arguments('-Wno-subobject-linkage')

threads = dependency('threads')
fmt = dependency('fmt')
highway = dependency('libhwy', include_type: 'system')
liburing = dependency('liburing', include_type: 'system')
libcrypto = dependency('libcrypto', include_type: 'system')
nlohmann_json = dependency('nlohmann_json', include_type: 'system')
# Debian's Asio has no pkg-config file.
cpp.has_header('asio/version.hpp', required: true)

public_headers = include_directories('include')
private_headers = include_directories('src')

subdir('src')
subdir('src/cli')
subdir('examples')
subdir('bench')
subdir('tests')

install_subdir('include/tutti', install_dir: get_option('includedir'))
import('pkgconfig').generate(libtutti,
  description: 'Collective communication for C++ programs on an Asio event loop',
  libraries: [fmt, threads])
