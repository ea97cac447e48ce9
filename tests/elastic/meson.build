# Jobs that take in new processes: ranks on threads, and real processes that are killed.
grow_tests = executable('grow', 'grow_test.cpp',
  include_directories: [test_headers, private_headers],
  dependencies: tutti_dep,
  link_with: doctest_main,
  override_options: quick_build)
test('grow', grow_tests, suite: 'threads', timeout: 300)

elastic_rank = executable('elastic_rank', 'elastic_rank.cpp',
  include_directories: test_headers,
  dependencies: tutti_dep,
  override_options: quick_build)
elastic_jobs = executable('elastic_jobs', 'jobs_test.cpp',
  include_directories: test_headers,
  dependencies: [fmt, nlohmann_json],
  link_with: [doctest_main, test_process],
  override_options: quick_build)
elastic_programs = hosts_programs + {'ELASTIC_RANK': elastic_rank.full_path()}
settings = {'depends': [tutti_cli, elastic_rank], 'timeout': 900}
foreach name, variables : job_variants
  settings += {'env': elastic_programs + variables}
  test('elastic-' + name, elastic_jobs, args: '--test-suite-exclude=hosts,slow', kwargs: settings)
  test('elastic-soak-' + name, elastic_jobs, args: '--test-suite=slow', suite: 'slow', kwargs: settings)
  if name != 'tcp'
    test('elastic-hosts-' + name, on_hosts, args: [elastic_jobs, '--test-suite=hosts'], kwargs: settings)
  endif
endforeach
