sources += files(
  'calls.cpp',
  'codec.cpp',
  'core.cpp',
  'describe.cpp',
  'door.cpp',
  'draft.cpp',
  'group.cpp',
  'init.cpp',
  'learned.cpp',
  'monitoring.cpp',
  'shrink.cpp',
  'subgroups.cpp')
