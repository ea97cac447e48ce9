sources += files(
  'copier.cpp',
  'fake_runner.cpp',
  'gpu/agreed_launch.cpp',
  'gpu/confirmer.cpp',
  'gpu/gpu_connection.cpp',
  'gpu/gpu_order.cpp',
  'gpu/gpu_runner.cpp',
  'internal_calls.cpp',
  'native_runner.cpp',
  'ordered_runner.cpp',
  'runner_set.cpp',
  'sequencer.cpp',
  'transfer_runner.cpp')
