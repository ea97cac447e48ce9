# Each layer adds its files to `sources`, and neighbours are compiled as one translation unit. That is quicker, and lets
# the path of a short call be inlined across files.
units = {}

sources = []
subdir('base')
subdir('cuda')
subdir('tensor')
units += {'tensor': sources}

sources = []
subdir('store/backends')
subdir('store')
units += {'store': sources}

sources = []
subdir('net')
subdir('bootstrap')
subdir('transport')
subdir('control')
units += {'transport': sources}

sources = []
subdir('elastic')
units += {'elastic': sources}

sources = []
subdir('async')
subdir('algorithms')
subdir('call')
subdir('native')
subdir('backend')
subdir('scheduler')
subdir('trace')
subdir('operation')
subdir('runner')
subdir('fault')
subdir('world')
units += {'runtime': sources}

sources = []
subdir('group')
subdir('functional')
units += {'group': sources}

sources = []
subdir('mesh')
units += {'mesh': sources}

sources = []
subdir('checkpoint')
units += {'checkpoint': sources}

sources = []
subdir('testing')
units += {'testing': sources}

sources = []
subdir('backend/chunked')
subdir('backend/plugin')
units += {'chunked': sources}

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
# The one file of the runtime that parses nlohmann-json's header.
sources += files('trace/trace.cpp')

# What the public headers include besides Asio, and what only the library is linked with, by the linker's names.
public_dependencies = [fmt, threads]
private_dependencies = {'hwy': highway, 'uring': liburing, 'ssl': libssl, 'crypto': libcrypto, 'gloo': gloo, 'dl': libdl}
all_dependencies = public_dependencies + [nlohmann_json, cuda]
foreach _, needed : private_dependencies
  all_dependencies += needed
endforeach

# A fused multiply-add would make results depend on the instruction set.
library_arguments = ['-ffp-contract=off', '-fno-semantic-interposition', '-DTUTTI_NO_ASIO']
# A handle's base class depends on the binding, though its layout does not. Link-time optimisation would warn of that.
library_arguments += '-fno-lto'
if cpp.get_id() == 'gcc' and get_option('b_sanitize') == 'none'
  # By default g++ stops inlining once a unit has grown by 40%, before it has reached all of a short call's path.
  library_arguments += '--param=inline-unit-growth=150'
  # It would also read pairs of fields as vectors, which stalls if they have just been written one by one.
  library_arguments += '-fno-tree-slp-vectorize'
endif
if gloo.found()
  library_arguments += '-DTUTTI_HAS_GLOO'
endif
if get_option('b_sanitize') != 'none'
  library_arguments += '-DTUTTI_ASSERTIONS'
endif

library_settings = {
  'include_directories': [public_headers, private_headers],
  'dependencies': all_dependencies,
  'cpp_args': library_arguments,
  'gnu_symbol_visibility': 'inlineshidden',
  'pic': true,
  'build_by_default': false,
}

objects = [static_library('tutti_apart', sources, kwargs: library_settings).extract_all_objects(recursive: false)]
objects += static_library('tutti_plugin_folders', plugin_folders_source,
  kwargs: library_settings + {'cpp_args': library_arguments + plugin_folder_macros}).extract_all_objects(recursive: false)
foreach name, unit_sources : units
  objects += static_library('tutti_' + name, unit_sources,
    override_options: as_one_unit,
    kwargs: library_settings).extract_all_objects(recursive: false)
endforeach

# Both libraries are made of the same objects. The static one is always built: the `tutti` program and the tests use
# symbols that the shared one hides.
installs_static = get_option('default_library') != 'shared'
installs_shared = get_option('default_library') != 'static'

libtutti = static_library('tutti',
  objects: objects,
  dependencies: all_dependencies,
  install: installs_static)

if installs_shared
  libtutti_shared = shared_library('tutti',
    objects: objects,
    dependencies: all_dependencies,
    link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
    link_depends: 'exports.map',
    soversion: abi_version,
    install: true)
endif

# The packages differ only in which Asio the headers bind to.
binding_macros = {'tutti-boost': '-DTUTTI_BOOST_ASIO', 'tutti-core': '-DTUTTI_NO_ASIO'}
with_headers = declare_dependency(include_directories: public_headers, dependencies: public_dependencies)
bindings = {
  'tutti': [with_headers, asio],
  'tutti-boost': [with_headers, boost, declare_dependency(compile_args: binding_macros['tutti-boost'])],
  'tutti-core': [with_headers, declare_dependency(compile_args: binding_macros['tutti-core'])],
}

tutti_dep = declare_dependency(link_with: libtutti, dependencies: bindings['tutti'])
tutti_boost_dep = declare_dependency(link_with: libtutti, dependencies: bindings['tutti-boost'])
tutti_core_dep = declare_dependency(link_with: libtutti, dependencies: bindings['tutti-core'])
if installs_shared
  tutti_shared_dep = declare_dependency(link_with: libtutti_shared, dependencies: bindings['tutti'])
endif
