sources += files(
  'call.cpp',
  'fake/fake.cpp',
  'native/agreement.cpp',
  'native/exchange.cpp',
  'native/matcher.cpp',
  'native/peer.cpp',
  'native/shortcut.cpp',
  'native/stepper.cpp',
  'registry.cpp',
)
