# `./dev bench` builds and runs it.
executable('mesh', 'mesh.cpp', dependencies: tutti_dep, build_by_default: false)
