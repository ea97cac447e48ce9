# Meshes and sharded tensors, on TUTTI_BACKEND. The cases in the doctest suite `once` need none.
mesh_tests = executable('mesh',
  files('checkpoint_test.cpp', 'dist_tensor_test.cpp', 'layout_test.cpp', 'mesh_test.cpp', 'planner_test.cpp'),
  include_directories: test_headers,
  dependencies: tutti_dep,
  link_with: [doctest_main, test_ranks],
  kwargs: quick_unit)
foreach backend : real_backends
  test('mesh-' + backend, mesh_tests, args: '--test-suite-exclude=once', env: {'TUTTI_BACKEND': backend}, timeout: 600)
endforeach
test('mesh-once', mesh_tests,
  args: '--test-suite=once',
  env: {'STORED_CHECKPOINTS': meson.current_source_dir() / 'checkpoints'},
  timeout: 300)
