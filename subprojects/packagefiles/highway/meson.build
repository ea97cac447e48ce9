project('highway', 'cpp',
  version: '1.0.3',
  license: 'Apache-2.0',
  default_options: ['cpp_std=c++20', 'warning_level=0', 'werror=false'])

sources = files('hwy/aligned_allocator.cc', 'hwy/nanobenchmark.cc', 'hwy/per_target.cc', 'hwy/print.cc', 'hwy/targets.cc')
hwy_dep = declare_dependency(
  include_directories: include_directories('.', is_system: true),
  compile_args: '-DHWY_STATIC_DEFINE',
  link_with: static_library('hwy', sources, cpp_args: '-DHWY_STATIC_DEFINE', pic: true))
