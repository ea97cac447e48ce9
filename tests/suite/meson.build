# The public API, with a thread for each rank. It runs on TUTTI_BACKEND, except for the cases in the doctest suite
# `once`, which choose their own.
suite_model = static_library('suite_model', 'model.cpp',
  include_directories: test_headers,
  dependencies: tutti_dep,
  link_with: test_reference)
suite = executable('suite',
  files(
    'blame_test.cpp',
    'collectives_test.cpp',
    'failures_test.cpp',
    'float_modes_test.cpp',
    'functional_test.cpp',
    'gpu_streams_test.cpp',
    'gpu_test.cpp',
    'groups_test.cpp',
    'messages_test.cpp',
    'monitoring_test.cpp',
    'objects_test.cpp',
    'outside_backends_test.cpp',
    'reductions_test.cpp',
    'scans_test.cpp',
    'scopes_test.cpp',
    'shrink_test.cpp',
    'stand_in_test.cpp',
    'start_test.cpp',
    'structs_test.cpp',
    'suite.cpp'),
  include_directories: test_headers,
  dependencies: tutti_dep,
  link_with: [doctest_main, suite_model, test_ranks],
  kwargs: quick_unit)
foreach backend : real_backends
  test('suite-' + backend, suite, args: '--test-suite-exclude=once', env: {'TUTTI_BACKEND': backend}, timeout: 900)
  test('suite-hosts-' + backend, on_hosts,
    args: [suite, '--test-suite-exclude=once'],
    env: {'TUTTI_BACKEND': backend},
    timeout: 900)
endforeach
test('suite-tcp', suite, args: '--test-suite-exclude=once', env: {'TUTTI_TRANSPORT': 'tcp'}, timeout: 900)
test('suite-once', suite, args: '--test-suite=once', timeout: 900)
