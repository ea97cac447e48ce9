# The backends of the plug-ins, each under its own launcher, and the examples that must run on every backend.
if 'ported' not in examples
  subdir_done()
endif

plugins_test = executable('plugins', 'plugins_test.cpp',
  include_directories: test_headers,
  dependencies: fmt,
  link_with: [doctest_main, test_process],
  override_options: quick_build)
as_processes = find_program('as_processes.sh')
with_programs = {
  'TUTTI': tutti_cli.full_path(),
  'SCENARIO': scenario.full_path(),
  'EXAMPLES': fs.parent(examples['ported'].full_path()),
  'LAUNCH': meson.current_source_dir() / 'launch.sh',
  'ASAN_OPTIONS': 'detect_leaks=0',  # MPI and UCX keep memory until the process ends.
}
programs = [tutti_cli, scenario, examples['ported'], examples['sample_sort'], examples['tour']]

foreach backend : real_backends
  test('ported-' + backend, plugins_test,
    args: '--test-suite=examples,loading',
    env: with_programs + {'PLUGIN': backend},
    depends: programs,
    timeout: 300)
endforeach
if gloo.found()
  test('lanes-gloo', plugins_test,
    args: '--test-case=a short call*',
    env: with_programs + {'PLUGIN': 'gloo'},
    depends: programs,
    timeout: 300)
endif
if 'lightgbm' in examples
  test('lightgbm', plugins_test, args: '--test-suite=lightgbm', env: with_programs, depends: [tutti_cli, examples['lightgbm']], timeout: 300)
endif

foreach name, plugin : plugins
  settings = {'env': with_programs + {'PLUGIN': name}, 'depends': programs + [plugin], 'timeout': 600}
  if name.startswith('mpi-')
    mpi_program = executable(name + '-program', 'mpi_program.cpp',
      include_directories: test_headers,
      dependencies: [tutti_core_dep, mpis[name.substring(4)]],
      export_dynamic: true,
      override_options: quick_build)
    settings += {
      'env': settings['env'] + {'MPI_PROGRAM': mpi_program.full_path()},
      'depends': settings['depends'] + [mpi_program, examples['from_' + name]],
    }
  endif
  test('jobs-' + name, plugins_test, args: '--test-suite=examples,scenarios,mpi', suite: 'plugins', kwargs: settings)
  # Open MPI's ranks call their launcher on its loopback, which other hosts cannot reach.
  if name != 'mpi-openmpi'
    test('hosts-' + name, on_hosts, args: [files('on_hosts.sh'), name, examples['tour']], suite: 'plugins', kwargs: settings)
    test('hosts-long-sums-' + name, on_hosts,
      args: [files('on_hosts.sh'), name, scenario, 'agree_with_native_on_long_sums'],
      suite: 'plugins',
      kwargs: settings)
  endif
  test('long-counts-' + name, plugins_test, args: '--test-suite=slow', suite: 'slow', is_parallel: false, kwargs: settings)
  test('suite-' + name, as_processes, args: [name, '6', suite, '--test-suite-exclude=once', '--minimal'], suite: 'plugins', kwargs: settings)
  test('conformance-' + name, as_processes,
    args: [name, '5', conformance, files('../conformance/data/collectives.jsonl')],
    suite: 'plugins',
    kwargs: settings)
endforeach
