# `./dev bench` builds and runs them.
benchmarks = []
foreach name : ['mesh', 'overlap', 'recovery', 'start']
  benchmarks += executable(name, name + '.cpp', dependencies: tutti_dep, build_by_default: false)
endforeach
if gloo.found()
  benchmarks += executable('gloo_peer', 'gloo_peer.cpp', dependencies: [gloo, threads], build_by_default: false)
endif
if has_nccl
  # `./dev gpu-check` runs this one.
  gpu_bench = executable('gpu', 'gpu.cpp',
    include_directories: private_headers,
    dependencies: [cuda, tutti_dep],
    build_by_default: false)
endif
alias_target('benchmarks', benchmarks)
