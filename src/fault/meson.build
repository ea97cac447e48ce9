sources += files(
  'call_status.cpp',
  'diagnosis.cpp',
  'failure_detector.cpp',
  'failure_tracer.cpp',
  'messenger.cpp',
  'paxos.cpp',
  'shrink_vote.cpp',
  'watchdog.cpp')
