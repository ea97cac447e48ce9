# The gloo backend by itself, without the engine.
if gloo.found()
  gloo_tests = executable('gloo',
    files('../unit/reference.cpp', 'collectives_test.cpp', 'failure_test.cpp', 'ranks.cpp'),
    include_directories: [test_headers, private_headers],
    dependencies: tutti_dep,
    link_with: doctest_main)
  test('gloo', gloo_tests, timeout: 300)
endif
