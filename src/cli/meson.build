cli11 = dependency('CLI11', include_type: 'system')

# Everything but main(), so that the tests can link it.
cli_parts = static_library('cli_parts',
  files(
    'bench/bench.cpp',
    'bench/pattern.cpp',
    'bench/report.cpp',
    'bench/bench_case.cpp',
    'doctor/diagnosis.cpp',
    'doctor/doctor.cpp',
    'doctor/findings.cpp',
    'launch/cores.cpp',
    'launch/launch.cpp',
    'launch/posix.cpp',
    'launch/relay.cpp',
    'launch/spawn.cpp',
    'launch/supervisor.cpp',
  ),
  include_directories: private_headers,
  dependencies: [nlohmann_json, tutti_dep],
  cpp_args: unit_arguments,
  override_options: as_one_unit)

# One translation unit, so that nlohmann-json's header is parsed once.
cli_trace = static_library('cli_trace',
  files('trace/diagnosis.cpp', 'trace/dump.cpp', 'trace/report.cpp', 'trace/timeline.cpp', 'trace/trace.cpp'),
  include_directories: private_headers,
  dependencies: [nlohmann_json, tutti_dep],
  override_options: as_one_unit)

tutti_cli = executable('tutti', 'main.cpp',
  include_directories: private_headers,
  dependencies: [cli11, tutti_dep],
  link_with: [cli_parts, cli_trace],
  install: true)
