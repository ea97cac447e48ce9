# One rank of a job is refused each allocation, and each descriptor, in turn.
refusable = ['aligned_alloc', 'mmap64', 'socket', 'socketpair', 'accept4', 'eventfd', 'epoll_create1', 'memfd_create',
  'open64', 'fcntl64']
injector = declare_dependency(
  link_whole: static_library('injector', 'injector.cpp', include_directories: test_headers),
  link_args: '-Wl,--wrap=' + ',--wrap='.join(refusable))
shortage = executable('shortage', files('main.cpp', 'steps.cpp'),
  include_directories: [test_headers, private_headers],
  dependencies: [injector, tutti_dep],
  link_with: test_ranks,
  kwargs: quick_unit)
