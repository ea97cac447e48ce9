if has_nccl
  sources += files('api.cpp', 'comm.cpp', 'dense_operands.cpp', 'launch_stream.cpp', 'launcher.cpp', 'nccl.cpp',
    'translation.cpp', 'watchdog.cpp')
else
  sources += files('absent.cpp')
endif
