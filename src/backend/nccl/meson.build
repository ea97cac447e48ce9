if has_nccl
  sources += files('api.cpp', 'comm.cpp', 'flight.cpp', 'launcher.cpp', 'nccl.cpp', 'staging.cpp', 'translation.cpp')
else
  sources += files('absent.cpp')
endif
