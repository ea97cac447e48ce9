# Jobs of real processes on several hosts.
deny = executable('deny', 'deny.cpp', include_directories: test_headers)
hosts = executable('hosts', 'hosts_test.cpp',
  include_directories: test_headers,
  dependencies: [fmt, nlohmann_json],
  link_with: [doctest_main, test_process],
  override_options: quick_build)
hosts_programs = {
  'TUTTI': tutti_cli.full_path(),
  'SCENARIO': scenario.full_path(),
  'DENY': deny.full_path(),
  'ON_HOSTS': on_hosts.full_path(),
  'SPREAD': meson.current_source_dir() / 'spread.sh',
}
settings = {'depends': [tutti_cli, scenario, deny], 'timeout': 900}

# Each job makes hosts of its own. The outer ones are there to skip the test where none can be made.
test('hosts-native', on_hosts, args: [hosts, '--test-suite-exclude=loopback,slow'], env: hosts_programs, kwargs: settings)
if gloo.found()
  test('hosts-gloo', on_hosts,
    args: [hosts, '--test-suite=backend'],
    env: hosts_programs + {'TUTTI_BACKEND': 'gloo'},
    kwargs: settings)
endif
test('hosts-loopback', hosts, args: '--test-suite=loopback', env: hosts_programs, kwargs: settings)
test('hosts-many', hosts, args: '--test-suite=slow', suite: 'slow', env: hosts_programs, kwargs: settings)
