sources += files(
  'agreement.cpp',
  'endpoint.cpp',
  'endpoint_table.cpp',
  'exposure.cpp',
  'fast_path.cpp',
  'group_view.cpp',
  'loans.cpp',
  'matcher.cpp',
  'planning.cpp',
  'protocol.cpp',
  'receiver.cpp',
  'schedule_interpreter.cpp',
  'thresholds.cpp')
