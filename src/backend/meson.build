sources += files(
  'call.cpp',
  'fake/fake.cpp',
  'native/agreement.cpp',
  'native/exchange.cpp',
  'native/intake.cpp',
  'native/matcher.cpp',
  'native/peer.cpp',
  'native/planning.cpp',
  'native/shortcut.cpp',
  'native/stepper.cpp',
  'native/thresholds.cpp',
  'registry.cpp',
)
