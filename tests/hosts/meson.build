# Jobs of real processes on several hosts.
deny = executable('deny', 'deny.cpp', include_directories: test_headers)
hosts = executable('hosts', 'hosts_test.cpp', 'network_faults_test.cpp',
  include_directories: test_headers,
  dependencies: [fmt, nlohmann_json],
  link_with: [doctest_main, test_process],
  override_options: quick_build)
hosts_programs = {
  'TUTTI': tutti_cli.full_path(),
  'SCENARIO': scenario.full_path(),
  'DENY': deny.full_path(),
  'ON_HOSTS': on_hosts.full_path(),
  'ON_MANY_HOSTS': meson.current_source_dir() / 'on_many_hosts.sh',
  'SPREAD': meson.current_source_dir() / 'spread.sh',
}
settings = {'depends': [tutti_cli, scenario, deny], 'timeout': 900}

# Each job makes hosts of its own. The outer ones are there to skip the test where none can be made.
test('hosts-native', on_hosts, args: [hosts, '--test-suite-exclude=loopback,slow,silence,links,outage,large,thousand'], env: hosts_programs, kwargs: settings)
if gloo.found()
  test('hosts-gloo', on_hosts,
    args: [hosts, '--test-suite=backend'],
    env: hosts_programs + {'TUTTI_BACKEND': 'gloo'},
    kwargs: settings)
endif
foreach part : ['silence', 'links', 'outage']
  test('hosts-' + part, on_hosts,
    args: ['sh', '-c', with_nftables, hosts, '--test-suite=' + part],
    env: hosts_programs,
    is_parallel: part != 'silence',
    kwargs: settings)
endforeach
test('hosts-large', on_hosts, args: [hosts, '--test-suite=large'], env: hosts_programs, is_parallel: false, kwargs: settings)
test('hosts-thousand', on_hosts,
  args: [hosts, '--test-suite=thousand'],
  suite: 'slow',
  env: hosts_programs,
  is_parallel: false,
  kwargs: settings)
test('hosts-loopback', hosts, args: '--test-suite=loopback', env: hosts_programs, kwargs: settings)
test('hosts-many', hosts, args: '--test-suite=slow', suite: 'slow', env: hosts_programs, kwargs: settings)
