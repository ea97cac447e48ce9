# `./dev bench` builds and runs them.
layers = static_library('layers', 'layers.cpp',
  include_directories: private_headers,
  cpp_args: '-falign-functions=64',  # So that its loops lie alike in every program.
  build_by_default: false)
with_layers = {'include_directories': private_headers, 'link_with': layers, 'build_by_default': false}
benchmarks = [executable('tutti_peer', 'tutti_peer.cpp', dependencies: tutti_dep, kwargs: with_layers)]
foreach name : ['cluster', 'elastic', 'growth', 'lanes', 'many', 'mesh', 'object', 'overlap', 'recovery', 'scopes', 'start']
  benchmarks += executable(name, name + '.cpp', dependencies: tutti_dep, build_by_default: false)
endforeach
if gloo.found()
  benchmarks += executable('gloo_peer', 'gloo_peer.cpp', dependencies: [gloo, threads], kwargs: with_layers)
endif
foreach _, plugin : plugins
  benchmarks += plugin
endforeach
if ucc.found()
  benchmarks += executable('ucc_peer', 'ucc_peer.cpp',
    dependencies: [ucc, tutti_core_dep],
    build_rpath: ':'.join(ucc_folders),
    kwargs: with_layers)
endif
if has_nccl
  # `./dev gpu-check` runs this one.
  gpu_bench = executable('gpu', 'gpu.cpp',
    include_directories: private_headers,
    dependencies: [cuda, tutti_dep],
    build_by_default: false)
endif
if 'inference_service' in examples
  benchmarks += [examples['inference_service'], examples['inference_client']]
endif
# These two are run by hand, as docs/installing.md shows.
executable('short_call', 'short_call.cpp', dependencies: tutti_dep, build_by_default: false)
if boost.found()
  executable('short_call_boost', 'short_call.cpp', dependencies: tutti_boost_dep, build_by_default: false)
endif
alias_target('benchmarks', benchmarks)
