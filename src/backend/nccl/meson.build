if has_nccl
  sources += files('api.cpp', 'comm.cpp', 'dense_operands.cpp', 'device_thread.cpp', 'in_flight.cpp', 'nccl.cpp',
    'translation.cpp')
else
  sources += files('absent.cpp')
endif
