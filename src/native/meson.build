sources += files(
  'agreement.cpp',
  'endpoint.cpp',
  'fast_path.cpp',
  'group_view.cpp',
  'matcher.cpp',
  'planning.cpp',
  'protocol.cpp',
  'receiver.cpp',
  'schedule_interpreter.cpp',
  'thresholds.cpp')
