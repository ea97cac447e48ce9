# Other versions of what Tutti depends on, and another processor. `./dev test --full` fetches them.
if get_option('b_sanitize') != 'none' or meson.is_cross_build()
  subdir_done()
endif

test('unknown-gloo', find_program('unknown_gloo_test.sh'), args: meson.project_source_root(), suite: 'slow', timeout: 300)

executable('fmt_version', 'fmt_version.cpp', dependencies: tutti_dep, build_by_default: false)

foreach name : ['aarch64', 'newest']
  test(name, find_program(name + '_test.sh'),
    args: [meson.project_source_root(), meson.current_build_dir() / name],
    suite: 'slow',
    is_parallel: false,
    timeout: 7200)
endforeach

if 'quickstart' in examples
  test('other-pytorches', find_program('pytorches_test.sh'),
    args: [isolated.full_path(), store_tests, start_tests],
    env: start_settings['env'] + {'PYTORCH_PEER': meson.project_source_root() / 'tests/store/pytorch_peer.py'},
    depends: start_settings['depends'],
    suite: 'slow',
    timeout: 1800)
endif
