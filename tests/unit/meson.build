# What needs no second rank.
unit = executable('unit',
  files(
    'agreement_test.cpp',
    'checks.cpp',
    'codec_test.cpp',
    'dtype_test.cpp',
    'lifecycle_test.cpp',
    'paxos_test.cpp',
    'flat_tensors_test.cpp',
    'float_mode_test.cpp',
    'kernels_test.cpp',
    'bounce_buffers_test.cpp',
    'protocol_test.cpp',
    'spinning_test.cpp',
    'tensor_test.cpp',
    'thresholds_test.cpp',
    'views_test.cpp'),
  include_directories: [test_headers, private_headers],
  dependencies: [tutti_dep, highway],
  link_with: [doctest_main, test_reference],
  cpp_args: unit_arguments,
  override_options: as_one_unit)
test('unit', unit, timeout: 300)
