# The programs by name, for the tests.
examples = {}
if get_option('examples').disabled()
  subdir_done()
endif

examples += {'quickstart': executable('quickstart', 'quickstart.cpp', dependencies: tutti_dep)}

zlib = dependency('zlib', required: get_option('examples'))
if zlib.found()
  examples += {
    'data_parallel': executable('data_parallel',
      files('data_parallel.cpp', 'training/idx.cpp', 'training/mlp.cpp'),
      dependencies: [tutti_dep, zlib]),
  }
endif
