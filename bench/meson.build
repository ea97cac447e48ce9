# `./dev bench` builds and runs them.
benchmarks = []
foreach name : ['mesh', 'overlap', 'recovery', 'start']
  benchmarks += executable(name, name + '.cpp', dependencies: tutti_dep, build_by_default: false)
endforeach
if gloo.found()
  benchmarks += executable('gloo_peer', 'gloo_peer.cpp', dependencies: [gloo, threads], build_by_default: false)
endif
alias_target('benchmarks', benchmarks)
