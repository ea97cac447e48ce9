# The gloo backend by itself, without the ordered runner.
if gloo.found()
  gloo_tests = executable('gloo',
    files('collectives_test.cpp', 'failure_test.cpp', 'process_test.cpp', 'ranks.cpp'),
    include_directories: [test_headers, private_headers],
    dependencies: [injector, tutti_dep],
    link_with: [doctest_main, test_reference],
    cpp_args: unit_arguments,
    override_options: as_one_unit)
  test('gloo', gloo_tests, timeout: 300)
endif
