# What the event loop is for: lazy tensors, keys, coalescing, back-pressure, and the lifetime of pending calls.
loop_tests = executable('loop',
  files('async_tensor_test.cpp', 'blame_test.cpp', 'flood_test.cpp', 'flow_test.cpp', 'frames_test.cpp',
    'lifetime_test.cpp', 'overlap_test.cpp', 'fast_path_test.cpp', 'shared_memory_test.cpp', 'no_loop_test.cpp', 'stalls_test.cpp',
    'range_set_test.cpp', 'thresholds_test.cpp'),
  include_directories: [test_headers, private_headers],
  dependencies: tutti_dep,
  link_with: [doctest_main, test_ranks],
  kwargs: quick_unit)
test('loop', loop_tests, suite: 'threads', timeout: 300)

# A sanitizer has its own allocator, and its own system calls.
if get_option('b_sanitize') == 'none'
  test('steady',
    executable('steady', 'steady_test.cpp',
      include_directories: test_headers,
      dependencies: tutti_dep,
      kwargs: quick_unit))
endif
