project('liburing', 'c', version: '2.3', license: 'MIT', default_options: ['warning_level=0', 'werror=false'])

headers = include_directories('src/include', is_system: true)
uring = static_library('uring', 'src/queue.c', 'src/register.c', 'src/setup.c', 'src/syscall.c',
  include_directories: headers,
  c_args: ['-D_GNU_SOURCE', '-DLIBURING_INTERNAL'],
  pic: true)
liburing_dep = declare_dependency(include_directories: headers, link_with: uring)
