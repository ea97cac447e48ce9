# Memory that other libraries own. Debian's DLPack has no pkg-config file.
eigen = dependency('eigen3', include_type: 'system', required: get_option('tests'))
has_dlpack = cpp.has_header('dlpack/dlpack.h')
dlpack = has_dlpack ? declare_dependency() : dependency('dlpack', required: get_option('tests'))
if not eigen.found() or not dlpack.found()
  subdir_done()
endif

interop_tests = executable('interop',
  files('dlpack_test.cpp', 'matrix_test.cpp'),
  include_directories: test_headers,
  dependencies: [tutti_dep, dlpack, eigen],
  link_with: doctest_main,
  kwargs: quick_unit)
test('interop', interop_tests, timeout: 300)
if has_nccl
  test('interop-gpu', interop_tests, args: ['--no-skip', '--test-suite=gpu'], kwargs: gpu_test)
endif
