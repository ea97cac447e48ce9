# Jobs of real processes under `tutti run`, on TUTTI_BACKEND.
scenario = executable('scenario',
  files('../hosts/scenarios.cpp', 'faults.cpp', 'resources.cpp', 'scenario.cpp', 'tour.cpp'),
  include_directories: test_headers,
  dependencies: tutti_dep,
  override_options: quick_build)
processes = executable('processes', files('../cli/process.cpp', 'jobs_test.cpp'),
  include_directories: test_headers,
  dependencies: fmt,
  link_with: doctest_main,
  override_options: quick_build)
foreach backend : real_backends
  settings = {
    'env': {'TUTTI': tutti_cli.full_path(), 'SCENARIO': scenario.full_path(), 'TUTTI_BACKEND': backend},
    'depends': [tutti_cli, scenario],
    'timeout': 900,
  }
  test('processes-' + backend, processes, args: '--test-suite-exclude=slow', kwargs: settings)
  # These need 5 GiB.
  test('large-' + backend, processes, args: '--test-suite=slow', suite: 'slow', is_parallel: false, kwargs: settings)
endforeach
test('processes-tcp', processes,
  args: '--test-suite-exclude=slow',
  env: {'TUTTI': tutti_cli.full_path(), 'SCENARIO': scenario.full_path(), 'TUTTI_TRANSPORT': 'tcp'},
  depends: [tutti_cli, scenario],
  timeout: 900)
