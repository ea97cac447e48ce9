sources += files('fake/fake.cpp', 'registry.cpp')
