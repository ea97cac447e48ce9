simulator_settings = {
  'include_directories': [test_headers, private_headers],
  'dependencies': tutti_dep,
}

simulated_cluster = static_library('simulated_cluster',
  files('cluster.cpp', 'event_loop.cpp', 'network.cpp', 'scenario.cpp', 'world.cpp'),
  override_options: as_one_unit,
  kwargs: simulator_settings)
simulator_settings += {'link_with': simulated_cluster}

simulator = executable('simulator',
  files(
    'calls.cpp',
    'check_calls.cpp',
    'check_shrink.cpp',
    'doorbells.cpp',
    'expectation.cpp',
    'main.cpp',
    'operands.cpp',
    'process.cpp',
    'program.cpp',
    'report.cpp',
    'script_generator.cpp',
    'simulation.cpp'),
  cpp_args: '-ffp-contract=off',
  override_options: as_one_unit,
  kwargs: simulator_settings)
test('simulator', simulator, args: ['--seeds', '2000'], timeout: 300)
test('simulator-128-ranks', simulator, args: ['--ranks', '128', '--seeds', '4'], timeout: 300)
test('simulator-1024-ranks', simulator, args: ['--ranks', '1024', '--seeds', '12'], suite: 'slow', timeout: 3600)
test('simulator-long', simulator, args: ['--seeds', '100000'], suite: 'slow', timeout: 3600)
test('simulator-planted-bugs', find_program('planted_bugs_test.sh'),
  args: meson.project_source_root(),
  suite: 'slow',
  timeout: 3600)

growing = executable('growing', 'blocking_process.cpp', 'doorbells.cpp', 'growing.cpp', 'joiners.cpp',
  override_options: as_one_unit,
  kwargs: simulator_settings)
test('simulator-grow', growing, args: '1000', timeout: 300)
test('simulator-grow-long', growing, args: '100000', suite: 'slow', timeout: 3600)

scaling = executable('scaling', 'scaling.cpp', kwargs: simulator_settings)
scaling_test = find_program('scaling_test.sh')
scaling_args = [scaling, meson.project_source_root() / 'docs/scaling.md']
test('scaling', scaling_test, args: [scaling_args, '512'], timeout: 120)
test('scaling-4096-ranks', scaling_test, args: [scaling_args, '4096'], suite: 'slow', timeout: 600)

control_scaling = executable('control_scaling', 'control_scaling.cpp', 'doorbells.cpp',
  override_options: as_one_unit,
  kwargs: simulator_settings)
control_scaling_args = [control_scaling, meson.project_source_root() / 'docs/scaling.md']
test('scaling-control', scaling_test, args: [control_scaling_args, '16384'], timeout: 300)
