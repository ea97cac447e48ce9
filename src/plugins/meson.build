# The backends whose libraries libtutti must not be linked with. `plugins` has those that are built, by their files' names.
plugins = {}
plugin_settings = {
  'name_prefix': '',
  'include_directories': [public_headers, private_headers],
  'cpp_args': '-DTUTTI_NO_ASIO',
  'gnu_symbol_visibility': 'inlineshidden',
  'install': true,
  'install_dir': plugin_folder,
}

# Each MPI is asked for its flags through its own wrapper, as a system may have several. `mpis` has one of each family.
mpis = {}
wrappers = get_option('mpicc').length() > 0 ? get_option('mpicc') : ['mpicc', 'mpicc.openmpi', 'mpicc.mpich']
foreach name : get_option('mpi').disable_auto_if(meson.is_subproject()).disabled() ? [] : wrappers
  wrapper = find_program(name, required: get_option('mpicc').length() > 0)
  shown = wrapper.found() ? run_command(wrapper, '-show', check: false).stdout().split() : []
  compile_flags = ['-DOMPI_SKIP_MPICXX', '-DMPICH_SKIP_MPICXX']
  link_flags = []
  mpi_folders = []
  foreach flag : shown
    if flag.startswith('-I')
      compile_flags += ['-isystem', flag.substring(2)]
    elif flag.startswith('-l') or flag.startswith('-L') or flag.startswith('-Wl,')
      link_flags += flag
      mpi_folders += flag.startswith('-L') ? [flag.substring(2)] : []
    endif
  endforeach
  mpi = declare_dependency(compile_args: compile_flags, link_args: link_flags)
  if not wrapper.found() or not cpp.has_function('MPI_Init', prefix: '#include <mpi.h>', dependencies: mpi)
    continue
  endif
  family = cpp.get_define('OPEN_MPI', prefix: '#include <mpi.h>', dependencies: mpi) == '' ? 'mpich' : 'openmpi'
  if family not in mpis
    mpis += {family: mpi}
    plugins += {'mpi-' + family: shared_library('mpi-' + family, 'mpi/fabric.cpp', 'mpi/session.cpp', 'mpi/steps.cpp',
      dependencies: [mpi, with_headers],
      build_rpath: ':'.join(mpi_folders),
      install_rpath: ':'.join(mpi_folders),
      override_options: as_one_unit,
      kwargs: plugin_settings)}
  endif
endforeach
assert(mpis.keys().length() > 0 or not get_option('mpi').enabled(), 'No MPI was found: name its wrapper in -Dmpicc')

ucc_prefix = get_option('ucc_prefix')
ucc_folders = ucc_prefix == '' ? [] : [ucc_prefix / 'lib']
ucc_headers = declare_dependency(compile_args: ucc_prefix == '' ? [] : ['-idirafter', ucc_prefix / 'include'])
ucc = cpp.find_library('ucc', dirs: ucc_folders, has_headers: 'ucc/api/ucc.h', header_dependencies: ucc_headers,
  required: get_option('ucc').disable_auto_if(meson.is_subproject()))
if ucc.found()
  ucc = declare_dependency(dependencies: [ucc, ucc_headers])
  plugins += {'ucc': shared_library('ucc', 'ucc/fabric.cpp', 'ucc/library.cpp', 'ucc/steps.cpp',
    dependencies: [ucc, with_headers],
    build_rpath: ':'.join(ucc_folders),
    install_rpath: ':'.join(ucc_folders),
    override_options: as_one_unit,
    kwargs: plugin_settings)}
endif
