# Tutti from outside. A sanitized library would need its flags in the user's command too.
if get_option('b_sanitize') != 'none'
  subdir_done()
endif

folders = [meson.project_source_root(), meson.project_build_root()]
installed = [libtutti, tutti_cli] + (installs_shared ? [libtutti_shared] : [])
test('install', find_program('install_test.sh'), args: folders, depends: installed, timeout: 300)

outside_test = find_program('outside_test.sh')
foreach way : ['meson'] + (installs_shared and installs_static ? ['pkg-config', 'cmake'] : [])
  test('outside-' + way, outside_test, args: [way, folders], depends: installed, suite: 'slow', timeout: 1800)
endforeach

test('old-examples', find_program('old_examples_test.sh'), args: folders, depends: installed, suite: 'slow', timeout: 1800)

if not installs_shared
  subdir_done()
endif

test('exports', find_program('exports_test.sh'),
  args: [meson.project_source_root() / 'include', libtutti_shared, 'libtutti.so.1'],
  timeout: 120)

# The same objects as in the static tests. These programs link only if all that they use is exported.
on_shared = {}
foreach name, parts : {'asio': [asio_tests], 'mesh': [mesh_tests], 'suite': [suite, suite_model, test_reference]}
  objects = []
  foreach part : parts + [test_ranks, doctest_main]
    objects += part.extract_all_objects(recursive: false)
  endforeach
  on_shared += {name: executable(name + '_on_shared', objects: objects, dependencies: tutti_shared_dep)}
endforeach
test('asio-shared', on_shared['asio'], timeout: 300)
