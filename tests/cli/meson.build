# The `tutti` program, run as a user runs it.
cli_tests = executable('cli',
  files('cores_test.cpp', 'process.cpp', 'run_test.cpp', 'stop_test.cpp'),
  include_directories: [test_headers, private_headers],
  dependencies: [fmt, threads],
  link_with: [doctest_main, cli_parts])
test('cli', cli_tests, env: {'TUTTI': tutti_cli.full_path()}, depends: tutti_cli, timeout: 300)
