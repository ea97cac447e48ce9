# trace.cpp is compiled apart: see ../meson.build.
sources += files('metrics_recorder.cpp', 'prometheus.cpp', 'telemetry.cpp')
