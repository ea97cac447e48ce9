# The public test kit.
kit_tests = executable('kit',
  files('failing_test.cpp', 'faults_test.cpp', 'run_test.cpp', 'stuck_test.cpp'),
  include_directories: test_headers,
  dependencies: tutti_dep,
  link_with: doctest_main,
  kwargs: quick_unit)
test('kit', kit_tests, suite: 'threads', timeout: 300)
test('kit-tcp', kit_tests, args: '--test-suite=faults', env: {'TUTTI_TRANSPORT': 'tcp'}, timeout: 300)
if gloo.found()
  test('kit-gloo', kit_tests, args: '--test-case=the survivors go on', env: {'TUTTI_BACKEND': 'gloo'}, timeout: 300)
endif

# These would give one rank of four another place, and other keys in the store.
test('kit-under-a-launcher', kit_tests,
  args: '--test-suite=run',
  env: {
    'RANK': '1',
    'WORLD_SIZE': '4',
    'LOCAL_RANK': '9',
    'LOCAL_WORLD_SIZE': '4',
    'TORCHELASTIC_RESTART_COUNT': '2',
    'TUTTI_INIT': 'nowhere://',
  },
  timeout: 300)
test('kit-reports', find_program('reports_test.sh'), args: kit_tests, timeout: 300)

subdir('recipe')
