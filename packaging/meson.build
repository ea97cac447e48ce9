# The three ways to use Tutti from outside. docs/installing.md describes them.

install_subdir('../include/tutti', install_dir: get_option('includedir'))

# As a subproject. A parent that asks for neither kind of library gets the static one.
foreach name, binding : bindings
  meson.override_dependency(name,
    declare_dependency(link_with: installs_static ? libtutti : libtutti_shared, dependencies: binding))
endforeach
meson.override_find_program('tutti', tutti_cli)

# What a program must link besides the static library. A dependency that came from a wrap is already inside it.
static_needs = []
static_names = []
foreach name, needed : private_dependencies
  if needed.found() and needed.type_name() != 'internal'
    static_needs += needed
    static_names += name
  endif
endforeach

# With pkg-config.
pkgconfig = import('pkgconfig')
package = {
  'description': 'Collective communication for C++20 programs on an Asio event loop',
  'requires': 'fmt',  # Even if the library was built with the wrap's.
}
static_flags = ['${libdir}/libtutti.a', public_dependencies, static_needs]
if installs_static
  pkgconfig.generate(name: 'tutti-static', libraries: static_flags, kwargs: package)
endif
if installs_shared
  # Under any other prefix, the loader would not find the library until somebody told it where to look.
  run_path = get_option('prefix') == '/usr' ? [] : ['-Wl,-rpath,${libdir}']
  pkgconfig.generate(libtutti_shared,
    libraries: [run_path, public_dependencies],
    libraries_private: static_needs,
    kwargs: package)
else
  pkgconfig.generate(name: 'tutti', libraries: static_flags, kwargs: package)
endif
foreach name, loop : {'tutti-boost': 'a Boost.Asio event loop', 'tutti-core': 'no event loop'}
  pkgconfig.generate(name: name,
    description: 'Collective communication for C++20 programs with ' + loop,
    requires: 'tutti = ' + meson.project_version(),
    extra_cflags: binding_macros[name])
endforeach

# With CMake. Meson's own module for this needs CMake to be installed, and writes no targets.
cmake_values = {
  'VERSION': meson.project_version(),
  'ABI_VERSION': abi_version,
  'SERIES': numbers[0] + '.' + numbers[1],
  'BINDIR': get_option('prefix') / get_option('bindir'),
  'INCLUDEDIR': get_option('prefix') / get_option('includedir'),
  'LIBDIR': get_option('prefix') / get_option('libdir'),
  'STATIC_NEEDS': ' '.join(static_names),
}
foreach name : ['tutti-config.cmake', 'tutti-config-version.cmake']
  configure_file(input: name + '.in',
    output: name,
    configuration: cmake_values,
    install_dir: get_option('libdir') / 'cmake/tutti')
endforeach
