# Seeded mixtures of every form of call, with a process for each rank.
mixed = executable('mixed', files('mixed_test.cpp', 'steps.cpp', '../suite/suite.cpp'),
  include_directories: test_headers,
  dependencies: tutti_dep,
  link_with: [doctest_main, suite_model, test_ranks],
  kwargs: quick_unit)

on_uneven_hosts = [files('../hosts/spread.sh'), '0 0 1 1 1 1 2']
across_hosts = {'TUTTI_INIT': 'tcp://10.77.0.1:29500'}
# The launcher, its arguments, and the variables.
mixed_jobs = {
  'pair': [tutti_cli, ['run', '-n', '2'], {'TUTTI_BACKEND': 'native'}],
  'tcp': [tutti_cli, ['run', '-n', '3'], {'TUTTI_BACKEND': 'native', 'TUTTI_TRANSPORT': 'tcp'}],
}
foreach backend : real_backends
  mixed_jobs += {
    backend: [tutti_cli, ['run', '-n', '4'], {'TUTTI_BACKEND': backend}],
    'hosts-' + backend: [on_hosts, on_uneven_hosts, {'TUTTI_BACKEND': backend} + across_hosts],
  }
endforeach
foreach name, job : mixed_jobs
  settings = {'args': [job[1], mixed, '--minimal'], 'timeout': 900}
  test('mixed-' + name, job[0], env: job[2], kwargs: settings)
  test('mixed-long-' + name, job[0],
    env: job[2] + {'MIXED_SEED': '1000', 'MIXED_ROUNDS': '1000'},
    suite: 'slow',
    kwargs: settings)
endforeach
