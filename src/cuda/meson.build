# Only the headers are needed: both libraries are loaded at run time.
cuda_home = get_option('toolkit')
if cuda_home == ''
  cuda_home = '/usr/local/cuda'
  nvcc = find_program('nvcc', required: false)
  # The nvcc on the path may be a link or a script that lies outside its Toolkit.
  if nvcc.found() and fs.exists(fs.parent(fs.parent(nvcc.full_path())) / 'include/cuda_runtime_api.h')
    cuda_home = fs.parent(fs.parent(nvcc.full_path()))
  endif
endif
cuda_headers = declare_dependency(
  compile_args: fs.is_dir(cuda_home / 'include') and cuda_home != '/usr' ? ['-isystem' + cuda_home / 'include'] : [])
has_nccl = cpp.has_header('cuda_runtime_api.h', dependencies: cuda_headers, required: get_option('nccl'))
has_nccl = has_nccl and cpp.has_header_symbol('nccl.h', 'ncclCommRevoke',
  dependencies: cuda_headers,
  required: get_option('nccl'))

cuda = dependency('', required: false)
libdl = has_nccl ? cpp.find_library('dl', required: false) : cuda
if has_nccl
  cuda = declare_dependency(
    compile_args: '-DTUTTI_CUDA_FOLDER="@0@"'.format(cuda_home / 'lib64'),
    dependencies: [cuda_headers, libdl])
endif
sources += files('host_copier.cpp')
sources += has_nccl ? files('event.cpp', 'gpu.cpp', 'library.cpp', 'memory.cpp', 'runtime.cpp') : files('absent.cpp')
