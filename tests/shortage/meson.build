# One rank of a job is refused each allocation, and each descriptor, in turn.
refusable = ['aligned_alloc', 'mmap64', 'socket', 'socketpair', 'accept4', 'eventfd', 'epoll_create1', 'memfd_create',
  'open64', 'fcntl64']
shortage = executable('shortage', files('injector.cpp', 'main.cpp', 'steps.cpp'),
  include_directories: [test_headers, private_headers],
  dependencies: tutti_dep,
  link_with: test_ranks,
  link_args: '-Wl,--wrap=' + ',--wrap='.join(refusable),
  kwargs: quick_unit)
