sources += files(
  'awaiter.cpp',
  'blocking_driver.cpp',
  'communicator.cpp',
  'completion.cpp',
  'directory.cpp',
  'engine.cpp',
  'errand.cpp',
  'join.cpp',
  'loop.cpp',
  'operation.cpp',
  'sequencer.cpp',
)
