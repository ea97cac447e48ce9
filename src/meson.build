# The layers, lowest first. Each adds its files to `sources`, and neighbours are compiled as one translation unit:
# Asio is then parsed twice and not twenty times, and the path of a short call is inlined across files.
units = {}

sources = []
subdir('base')
subdir('cuda')
subdir('tensor')
units += {'tensor': sources}

sources = []
subdir('rendezvous/stores')
units += {'stores': sources}

sources = []
subdir('rendezvous')
subdir('transport')
units += {'transport': sources}

sources = []
subdir('algorithms')
subdir('backend')
subdir('engine')
units += {'engine': sources}

sources = []
subdir('store')
subdir('group')
subdir('functional')
units += {'group': sources}

sources = []
subdir('mesh')
units += {'mesh': sources}

sources = []
subdir('backend/nccl')
units += {'nccl': sources}

sources = []
subdir('backend/gloo')
if gloo.found()
  units += {'gloo': sources}
endif

# Highway includes a kernel file once per instruction set, so these stay apart.
sources = []
subdir('kernels')
# The one file that parses nlohmann-json's header.
sources += files('engine/trace.cpp')

library_settings = {
  'include_directories': [public_headers, private_headers],
  'dependencies': [fmt, threads, highway, nlohmann_json, liburing, libcrypto, gloo, cuda],
  # A fused multiply-add would make results depend on the instruction set.
  'cpp_args': ['-ffp-contract=off', '-fno-semantic-interposition'] + (gloo.found() ? ['-DTUTTI_HAS_GLOO'] : []),
}

objects = []
foreach name, unit_sources : units
  objects += static_library('tutti_' + name, unit_sources,
    override_options: as_one_unit,
    kwargs: library_settings).extract_all_objects(recursive: false)
endforeach

libtutti = library('tutti', sources, objects: objects, install: true, kwargs: library_settings)
tutti_dep = declare_dependency(link_with: libtutti, include_directories: public_headers, dependencies: [fmt, threads])
