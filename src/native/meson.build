sources += files(
  'agreement.cpp',
  'eager_all_reduce.cpp',
  'endpoint.cpp',
  'endpoint_table.cpp',
  'fast_path.cpp',
  'group_view.cpp',
  'matcher.cpp',
  'planning.cpp',
  'protocol.cpp',
  'receiver.cpp',
  'schedule_interpreter.cpp',
  'thresholds.cpp')
