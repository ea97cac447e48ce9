sources += files(
  'flat_tensors.cpp',
  'geometry.cpp',
  'gpu_copy.cpp',
  'layout.cpp',
  'names.cpp',
  'print.cpp',
  'storage.cpp',
  'tensor.cpp',
  'views.cpp')
