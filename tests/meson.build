# Debian's doctest has no pkg-config file.
if get_option('tests').disabled()
  subdir_done()
endif
test_headers = [include_directories('.')]
if not cpp.has_header('doctest/doctest.h')
  if get_option('tests').auto()
    subdir_done()
  endif
  test_headers += subproject('doctest').get_variable('doctest_headers')
endif

doctest_main = static_library('doctest_main', 'support/doctest_main.cpp', include_directories: test_headers)
# Test programs are large and only need to be right, so they are compiled for speed of compilation.
quick_build = ['optimization=0']
quick_unit = {'cpp_args': unit_arguments, 'override_options': quick_build + as_one_unit}
test_process = static_library('test_process', 'cli/process.cpp',
  include_directories: test_headers,
  dependencies: fmt,
  override_options: quick_build)
test_reference = static_library('test_reference', 'unit/reference.cpp',
  include_directories: test_headers,
  dependencies: tutti_dep)
test_ranks = static_library('test_ranks', 'support/ranks.cpp',
  include_directories: test_headers,
  dependencies: tutti_dep,
  override_options: quick_build)

real_backends = gloo.found() ? ['native', 'gloo'] : ['native']
# The environments that a job of processes is run in.
job_variants = {'tcp': {'TUTTI_BACKEND': 'native', 'TUTTI_TRANSPORT': 'tcp'}}
foreach backend : real_backends
  job_variants += {backend: {'TUTTI_BACKEND': backend}}
endforeach

subdir('unit')
subdir('cli')
subdir('examples')
subdir('asio')
subdir('loop')
subdir('shortage')
subdir('store')
subdir('gloo')
subdir('fuzz')
subdir('simulator')
subdir('model')

on_hosts = find_program('hosts/on_hosts.sh')
subdir('suite')
subdir('processes')
subdir('hosts')
subdir('elastic')
subdir('mixed')
subdir('mesh')
subdir('start')
subdir('slurm')
subdir('bench')
subdir('tree')

# It is defined here because its path is fixed: build/tests/conformance.
conformance = executable('conformance',
  files(
    'conformance/case.cpp',
    'conformance/json.cpp',
    'conformance/local_cases.cpp',
    'conformance/main.cpp',
    'conformance/mesh_cases.cpp',
    'conformance/run.cpp',
    'conformance/shared_world.cpp'),
  include_directories: test_headers,
  dependencies: [tutti_dep, nlohmann_json],
  link_with: test_ranks,
  kwargs: quick_unit)
foreach backend : real_backends
  test('conformance-' + backend, conformance,
    args: files('conformance/data/collectives.jsonl'),
    env: {'TUTTI_BACKEND': backend},
    timeout: 600)
  test('conformance-hosts-' + backend, on_hosts,
    args: [conformance, files('conformance/data/collectives.jsonl')],
    env: {'TUTTI_BACKEND': backend},
    timeout: 600)
  test('conformance-redistribute-' + backend, conformance,
    args: files('conformance/data/redistribute.jsonl'),
    env: {'TUTTI_BACKEND': backend},
    timeout: 600)
endforeach
foreach format : ['layout', 'mesh', 'cost']
  test('conformance-' + format, conformance, args: files('conformance/data' / format + '.jsonl'), timeout: 120)
endforeach
test('conformance-runner', find_program('conformance/runner_test.sh'),
  args: [conformance, meson.current_source_dir() / 'conformance/data'])
subdir('plugins')
subdir('gpu')
subdir('install')
subdir('kit')
subdir('compile')
subdir('interop')
subdir('versions')
