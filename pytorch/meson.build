# PyTorch's backend `tutti`, for the Python that the option `pytorch` names. pack_wheel.py packs it.
assert(not gloo.found(), 'PyTorch has its own Gloo, so the option `pytorch` needs -Dgloo=disabled')

torch_flags = {}
foreach kind : ['compile', 'link']
  flags = run_command(get_option('pytorch'), files('torch_build.py'), kind, check: true).stdout()
  torch_flags += {kind + '_args': flags.strip().split('\n')}
endforeach
torch = declare_dependency(kwargs: torch_flags)

shared_module('tutti_torch',
  files(
    'csrc/backend.cpp',
    'csrc/callback_threads.cpp',
    'csrc/calls.cpp',
    'csrc/interpreter.cpp',
    'csrc/ops.cpp',
    'csrc/pending_calls.cpp',
    'csrc/sparse.cpp',
    'csrc/store.cpp',
    'csrc/tensors.cpp',
    'csrc/work.cpp'),
  dependencies: [tutti_core_dep, torch],
  cpp_args: unit_arguments,
  link_args: '-Wl,--exclude-libs,ALL',
  gnu_symbol_visibility: 'inlineshidden',
  override_options: as_one_unit + ['optimization=2'])
