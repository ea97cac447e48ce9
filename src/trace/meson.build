# trace.cpp is compiled apart: see ../meson.build.
sources += files('telemetry.cpp')
