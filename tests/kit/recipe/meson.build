sum_test = executable('sum_test', 'sum_test.cpp',
  include_directories: test_headers,
  dependencies: dependency('tutti'),
  link_with: doctest_main,
  override_options: quick_build)

# The recipe of docs/testing.md.
foreach ranks : ['1', '2', '3', '4']
  test('sum-on-' + ranks, find_program('tutti'),
    args: ['run', '-n', ranks, '--no-bind', '--label', sum_test],
    timeout: 120)
endforeach
