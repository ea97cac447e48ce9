#!/usr/bin/env bash
# Usage: obstacles_test.sh TUTTI STAND_IN EXAMPLE HIDE_NCCL
# Whatever stands in the way of NCCL is named, by `tutti doctor` and to a program.
set -uo pipefail
tutti=$1 stand_in=$2 example=$3 hide_nccl=$(realpath "$4")
status=0

# expect TEXT COMMAND...
expect() {
  local output
  output=$("${@:2}" 2>&1)
  [[ $output == *"$1"* ]] && return
  printf 'expected "%s" from: %s\n%s\n' "$1" "${*:2}" "$output"
  status=1
}

# The real libraries have every function that Tutti imports. Only a GPU may be missing.
real=$("$tutti" doctor | grep '^nccl ')
grep -qE '2\.[0-9]+\.[0-9]+, with CUDA [0-9]+\.' <<< "$real" || expect 'the versions of the real libraries' echo "$real"
both=$(TUTTI_CUDA_LIBRARY=$stand_in "$tutti" doctor)
[[ $both != *unusable* ]] || expect 'that the real NCCL can be loaded' echo "$both"

# A library that is nowhere else is found in Python's packages. The preloaded one hides the real NCCL.
python=$(mktemp -d --suffix ' [venv]')
trap 'rm -r "$python"' EXIT
packages=$python/lib/python3.12/site-packages
mkdir -p "$python/bin" "$packages/nvidia/nccl/lib"
ln -s "$(realpath "$stand_in")" "$packages/nvidia/nccl/lib/libnccl.so.2"
doctor=(STAND_IN_NCCL_VERSION=29901 "LD_PRELOAD=$hide_nccl" "$tutti" doctor)
for setting in "VIRTUAL_ENV=$python" "CONDA_PREFIX=$python" "PATH=$python/bin:$PATH" "PYTHONPATH=/nowhere:$packages"; do
  expect 'nccl           2.99.1,' env "$setting" "${doctor[@]}"
done

export TUTTI_CUDA_LIBRARY=$stand_in TUTTI_NCCL_LIBRARY=$stand_in
expect 'no NVIDIA driver' env STAND_IN_DEVICES=-1 "$tutti" doctor
expect 'no usable GPU' env STAND_IN_DEVICES=0 "$tutti" doctor
expect 'NCCL 2.18.3 is too old' env STAND_IN_NCCL_VERSION=21803 "$tutti" doctor
expect 'NCCL 2.26.6 is too old' env STAND_IN_NCCL_VERSION=22606 "$tutti" doctor
expect 'TUTTI_NCCL_LIBRARY chooses it' env TUTTI_NCCL_LIBRARY=/nowhere/libnccl.so "$tutti" doctor
expect 'it has no nccl' env TUTTI_NCCL_LIBRARY=libm.so.6 "$tutti" doctor
expect 'no NVIDIA driver' env STAND_IN_DEVICES=-1 "$example"
expect 'NCCL 2.18.3 is too old' env STAND_IN_NCCL_VERSION=21803 "$tutti" run -n 2 "$example"
expect 'no device cuda:1' env STAND_IN_DEVICES=1 "$tutti" run -n 2 "$example"
exit "$status"
