sources += files(
  'communicator.cpp',
  'control_handlers.cpp',
  'fast_call.cpp',
  'fast_calls.cpp',
  'group_table.cpp',
  'linger.cpp',
  'permits.cpp',
  'scope_table.cpp',
  'world.cpp')
