# The programs by name, for the tests.
examples = {}
if get_option('examples').disabled()
  subdir_done()
endif

# At -O1, g++ 12 may inline only one half of Asio's allocator for coroutines, and take it for a mismatch.
asio_allocator = declare_dependency(compile_args: cpp.get_supported_arguments('-Wno-mismatched-new-delete'))
example_dep = [tutti_dep, asio_allocator]

examples += {'quickstart': executable('quickstart', 'quickstart.cpp', dependencies: example_dep)}

# It checks its own results.
examples += {'custom_backend': executable('custom_backend', 'custom_backend.cpp', dependencies: example_dep)}
test('custom_backend', tutti_cli, args: ['run', '-n', '3', examples['custom_backend']])

# So does this. Its mesh is 1 x 1, 2 x 2 and 3 x 2.
examples += {'mesh_2d': executable('mesh_2d', 'mesh_2d.cpp', dependencies: example_dep)}
foreach ranks : ['1', '4', '6']
  test('mesh_2d-' + ranks, tutti_cli, args: ['run', '-n', ranks, examples['mesh_2d']])
endforeach

# And these. With 3 ranks the pipeline has a first, a middle and a last stage.
foreach name, rank_counts : {'expert_routing': ['1', '2', '5'], 'pipeline': ['1', '2', '3']}
  examples += {name: executable(name, name + '.cpp', dependencies: example_dep)}
  foreach ranks : rank_counts
    test(name + '-' + ranks, tutti_cli, args: ['run', '-n', ranks, examples[name]], timeout: 300)
  endforeach
endforeach

# tests/plugins runs these on every backend. `ported` is a public contract, and is never edited.
foreach name : ['ported', 'sample_sort']
  examples += {name: executable(name, name + '.cpp', dependencies: example_dep)}
endforeach
foreach family, mpi : mpis
  examples += {'from_mpi-' + family: executable('from_mpi-' + family, 'from_mpi.cpp', dependencies: [tutti_core_dep, mpi])}
endforeach

lightgbm_prefix = get_option('lightgbm_prefix')
if lightgbm_prefix != ''
  examples += {'lightgbm': executable('lightgbm', 'lightgbm.cpp',
    dependencies: [example_dep, cpp.find_library('_lightgbm', dirs: lightgbm_prefix / 'lib')],
    cpp_args: ['-idirafter', lightgbm_prefix / 'include'],
    link_args: '-Wl,--allow-shlib-undefined',  # It may bring a newer C++ library of its own.
    build_rpath: lightgbm_prefix / 'lib')}
endif

# tests/examples drives it.
subdir('inference_service')

# And this.
if boost.found()
  examples += {
    'http_service': executable('http_service', 'http_service.cpp',
      dependencies: [tutti_boost_dep, asio_allocator]),
  }
endif

# The process tests run these two. The tour is the public contract, and is never edited.
examples += {'tour': executable('tour', 'tour.cpp', dependencies: example_dep)}
examples += {'elastic_training': executable('elastic_training', 'elastic_training.cpp', dependencies: example_dep)}

cudart = has_nccl ? cpp.find_library('cudart', dirs: cuda_home / 'lib64', required: false) : cuda
if cudart.found()
  executable('gpu_overlap', 'gpu_overlap.cpp',
    dependencies: [cuda_headers, cudart, example_dep])
endif

zlib = dependency('zlib', required: get_option('examples'))
if zlib.found()
  examples += {
    'data_parallel': executable('data_parallel',
      files('data_parallel.cpp', 'training/idx.cpp', 'training/mlp.cpp'),
      dependencies: [example_dep, zlib]),
  }
endif
