# The programs by name, for the tests.
examples = {}
if get_option('examples').disabled()
  subdir_done()
endif

examples += {'quickstart': executable('quickstart', 'quickstart.cpp', dependencies: tutti_dep)}

# It checks its own results.
examples += {'custom_backend': executable('custom_backend', 'custom_backend.cpp', dependencies: tutti_dep)}
test('custom_backend', tutti_cli, args: ['run', '-n', '3', examples['custom_backend']])

zlib = dependency('zlib', required: get_option('examples'))
if zlib.found()
  examples += {
    'data_parallel': executable('data_parallel',
      files('data_parallel.cpp', 'training/idx.cpp', 'training/mlp.cpp'),
      dependencies: [tutti_dep, zlib]),
  }
endif
