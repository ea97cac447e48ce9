# The `tutti` program and the examples, run as a user runs them.
cli_test_sources = files(
  'bench_test.cpp', 'cores_test.cpp', 'doctor_test.cpp', 'run_test.cpp', 'stop_test.cpp')
programs = {'TUTTI': tutti_cli}

if 'data_parallel' in examples
  cli_test_sources += files('examples_test.cpp')
  programs += {'QUICKSTART': examples['quickstart'], 'DATA_PARALLEL': examples['data_parallel']}
endif

cli_environment = environment({'FASHION_MNIST': '/usr/share/datasets/fashion-mnist'})
cli_programs = []
foreach name, program : programs
  cli_environment.set(name, program.full_path())
  cli_programs += program
endforeach

cli_tests = executable('cli', cli_test_sources,
  include_directories: [test_headers, private_headers],
  dependencies: [tutti_dep, nlohmann_json],
  link_with: [doctest_main, test_process, cli_parts],
  kwargs: quick_unit)
test('cli', cli_tests, args: '--test-suite-exclude=slow', env: cli_environment, depends: cli_programs, timeout: 300)

if 'data_parallel' in examples
  # Status 77 means skipped.
  test('fashion_mnist', find_program('sh'),
    args: ['-c', 'test -d "$FASHION_MNIST" || exit 77; exec "$0" --test-suite=slow', cli_tests],
    env: cli_environment,
    depends: cli_programs,
    suite: 'slow',
    timeout: 300)
endif
