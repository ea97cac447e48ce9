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

# A sanitizer makes each job slow, and needs descriptors of its own.
is_sanitized = get_option('b_sanitize') != 'none'
quick_strides = {'memory': is_sanitized ? 7 : 1, 'memory-for-a-while': is_sanitized ? 23 : 7, 'descriptors': 1}
if not is_sanitized
  quick_strides += {'descriptor-limit': 1}
endif
foreach name, variables : job_variants
  foreach phase : ['start', 'calls']
    foreach kind, stride : quick_strides
      # Calls through shared memory need no descriptor.
      if name == 'native' and phase == 'calls' and kind.startswith('descriptor')
        continue
      endif
      # Gloo allocates several times as often.
      step = name == 'gloo' and kind.startswith('memory') ? 5 * stride : stride
      test(f'shortage-@name@-@phase@-@kind@', shortage, args: [phase, kind, '1', f'@step@'], env: variables, timeout: 600)
      foreach victim : ['0', '2']
        test(f'shortage-@name@-@phase@-@kind@-on-@victim@', shortage,
          args: [phase, kind, victim],
          env: variables,
          suite: 'slow',
          timeout: 1200)
      endforeach
    endforeach
  endforeach
endforeach
