cli11 = dependency('CLI11', include_type: 'system')

# Everything but main(), so that the tests can link it.
cli_parts = static_library('cli_parts',
  files(
    'launch/cores.cpp',
    'launch/launch.cpp',
    'launch/posix.cpp',
    'launch/relay.cpp',
    'launch/spawn.cpp',
    'launch/supervisor.cpp',
  ),
  include_directories: private_headers,
  dependencies: [fmt, threads])

tutti_cli = executable('tutti', 'main.cpp',
  cpp_args: '-DTUTTI_CLI_VERSION="@0@"'.format(meson.project_version()),
  include_directories: private_headers,
  dependencies: [cli11, fmt, threads],
  link_with: cli_parts,
  install: true)
