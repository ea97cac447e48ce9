# How ranks find each other: under each launcher, and when something is amiss.
if 'quickstart' not in examples
  subdir_done()
endif

start_tests = executable('start',
  files('bootstrap_test.cpp', 'late_peer_test.cpp', 'launchers_test.cpp', 'networks_test.cpp', 'settings_test.cpp'),
  include_directories: [test_headers, private_headers],
  dependencies: [tutti_dep, nlohmann_json],
  link_with: [doctest_main, test_process, test_ranks],
  kwargs: quick_unit)
start_settings = {
  'env': hosts_programs + {'QUICKSTART': examples['quickstart'].full_path()},
  'depends': [tutti_cli, examples['quickstart']],
  'timeout': 600,
}
isolated = find_program('isolated.sh')
test('start', isolated, args: ['--', start_tests, '--test-suite-exclude=hosts,mpi,slow'], kwargs: start_settings)
test('start-hosts', on_hosts, args: [start_tests, '--test-suite=hosts'], kwargs: start_settings)
test('start-mpi', isolated,
  args: ['mpirun.openmpi', 'mpiexec.mpich', '--', start_tests, '--test-suite=mpi'],
  kwargs: start_settings)
test('start-torchrun', find_program('sh'),
  args: ['-c', 'exec "$0" "$PYTORCH/bin/torchrun" -- "$1" --test-suite=slow', isolated.full_path(), start_tests],
  suite: 'slow',
  kwargs: start_settings)
