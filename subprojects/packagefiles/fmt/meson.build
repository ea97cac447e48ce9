project('fmt', 'cpp', version: '9.1.0', license: 'MIT', default_options: ['cpp_std=c++20', 'warning_level=0', 'werror=false'])

headers = include_directories('include', is_system: true)
fmt_dep = declare_dependency(
  include_directories: headers,
  link_with: static_library('fmt', 'src/format.cc', 'src/os.cc', include_directories: headers, pic: true))
