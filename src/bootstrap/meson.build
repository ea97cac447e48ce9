sources += files(
  'bootstrap.cpp',
  'bootstrap_store.cpp',
  'cgroups.cpp',
  'job.cpp',
  'launcher.cpp',
  'message.cpp',
  'own_address.cpp',
  'root_record.cpp',
  'scheme_registry.cpp',
  'store_location.cpp',
  'system_file.cpp',
  'url.cpp',
  'variables.cpp')
