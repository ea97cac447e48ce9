# Jobs of real processes under `tutti run`.
scenario = executable('scenario',
  files('checkpoints.cpp', 'faults.cpp', 'forks.cpp', 'limits.cpp', 'pitfalls.cpp', 'resources.cpp', 'scenario.cpp',
    'shrinking.cpp', 'soak.cpp', 'tour.cpp', 'waiting.cpp', '../hosts/network_faults.cpp', '../hosts/scenarios.cpp',
    'plugins.cpp'),
  include_directories: test_headers,
  dependencies: tutti_dep,
  kwargs: quick_unit)

job_sources = files('jobs_test.cpp', 'limits_test.cpp', 'trace_growth_test.cpp', 'trace_test.cpp', 'waiting_test.cpp')
job_programs = {'TUTTI': tutti_cli, 'SCENARIO': scenario}
if 'tour' in examples
  job_sources += files('examples_test.cpp')
  job_programs += {'TOUR': examples['tour'], 'ELASTIC_TRAINING': examples['elastic_training']}
endif
job_environment = {'STORED_DUMPS': meson.current_source_dir() / 'dumps'}
job_settings = {'depends': [], 'timeout': 900}
foreach name, program : job_programs
  job_environment += {name: program.full_path()}
  job_settings += {'depends': job_settings['depends'] + [program]}
endforeach
processes = executable('processes', job_sources,
  include_directories: test_headers,
  dependencies: [fmt, nlohmann_json],
  link_with: [doctest_main, test_process],
  kwargs: quick_unit)

# Status 77 means skipped.
with_nftables = 'nft add table inet probe || { echo "skipped, for want of nftables"; exit 77; }; exec "$0" "$1"'
foreach name, variables : job_variants
  settings = job_settings + {'env': job_environment + variables}
  test('processes-' + name, processes, args: '--test-suite-exclude=checkpoints,hosts,slow,soak,trace', kwargs: settings)
  test('soak-' + name, processes, args: '--test-suite=soak', suite: 'slow', kwargs: settings)
  if name != 'tcp'
    test('partition-' + name, on_hosts, args: ['sh', '-c', with_nftables, processes, '--test-suite=hosts'], kwargs: settings)
    # These need 5 GiB.
    test('large-' + name, processes, args: '--test-suite=slow', suite: 'slow', is_parallel: false, kwargs: settings)
  endif
endforeach
test('trace', processes, args: '--test-suite=trace', env: job_environment, kwargs: job_settings)
test('checkpoints', processes, args: '--test-suite=checkpoints', env: job_environment, kwargs: job_settings)
test('checkpoints-safetensors', find_program('safetensors_test.sh'), suite: 'slow', env: job_environment, kwargs: job_settings)
