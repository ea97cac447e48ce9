project('tutti', 'cpp',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=1.0.1',
  # Without `werror=false`, a subproject would take its parent's.
  default_options: ['cpp_std=c++20', 'buildtype=release', 'warning_level=3', 'werror=false', 'default_library=both'])

fs = import('fs')

numbers = meson.project_version().split('.')
# The soname's number. It rises when a program must be compiled again, whatever the version.
abi_version = '1'
foreach part, number : {'MAJOR': numbers[0], 'MINOR': numbers[1], 'PATCH': numbers[2]}
  assert(fs.read('include/tutti/version.hpp').contains(f'#define TUTTI_VERSION_@part@ @number@\n'),
    f'TUTTI_VERSION_@part@ in include/tutti/version.hpp is not @number@')
endforeach

cpp = meson.get_compiler('cpp')
add_project_arguments('-Wshadow', '-Wconversion', '-Wno-sign-conversion', language: 'cpp')
if host_machine.cpu_family() != 'x86_64'
  # Elsewhere doctest's checks call `raise` without a namespace, and would find ours.
  add_project_arguments('-DDOCTEST_BREAK_INTO_DEBUGGER=__builtin_trap', language: 'cpp')
endif
if get_option('b_sanitize').contains('undefined')
  # This check opens a pipe, and so takes a process that has no descriptor left for one with a bad pointer.
  add_project_arguments('-fno-sanitize=vptr', language: 'cpp')
endif

# Asio's headers take longer to compile and lint than most files that include them, so a target's files are made one.
as_one_unit = ['unity=on', 'unity_size=100']
# g++ takes those files for headers, in which a coroutine should hold no lambda.
unit_arguments = cpp.get_supported_arguments('-Wno-subobject-linkage')

threads = dependency('threads')
fmt = dependency('fmt')
highway = dependency('libhwy', include_type: 'system')
liburing = dependency('liburing', include_type: 'system')
libcrypto = dependency('libcrypto', include_type: 'system')
libssl = dependency('libssl', include_type: 'system')
nlohmann_json = dependency('nlohmann_json', include_type: 'system')
# For the `tutti` program, not the library. Debian's Asio has no pkg-config file.
asio = dependency('asio', include_type: 'system', required: not cpp.has_header('asio/version.hpp'))
# Only its headers, and nothing that is installed needs them.
boost = dependency('boost', version: '>=1.81', include_type: 'system', required: get_option('boost'))

public_headers = include_directories('include')
private_headers = include_directories('src')

subdir('src')
subdir('src/cli')
subdir('src/plugins')
subdir('packaging')
if get_option('pytorch') != ''
  subdir('pytorch')
endif
if not meson.is_subproject()
  subdir('examples')
  subdir('bench')
  subdir('tests')
endif
