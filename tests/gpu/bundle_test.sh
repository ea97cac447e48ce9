#!/usr/bin/env bash
# Usage: bundle_test.sh BUILD_FOLDER STAND_IN
# Packs the GPU check, unpacks it elsewhere, and runs it as on a host with one GPU.
set -uo pipefail
build=$(realpath "$1") stand_in=$(realpath "$2")
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$(dirname "$(readlink -f "$0")")/../.." || exit
source scripts/gpu.sh
pack_gpu_check "$build" "$work/check.tar.gz"
cd "$work" && tar -xzf check.tar.gz || exit
export TUTTI_CUDA_LIBRARY=$stand_in TUTTI_NCCL_LIBRARY=$stand_in STAND_IN_DEVICES=1 STAND_IN_ANY_THREAD=1
failed=0

# expect STATUS PATTERN ARGUMENT...
expect() {
  local output status
  output=$(tutti-gpu-check/gpu-check "${@:3}" 2>&1)
  status=$?
  # shellcheck disable=SC2053
  [[ $status == "$1" && $output == *$2* ]] && return
  printf 'expected status %s and "%s" from gpu-check %s, but got %s and:\n%s\n' "$1" "$2" "${*:3}" "$status" "$output"
  failed=1
}

expect 0 'need more ranks*passed, 0 failed*NCCL blocking*0 of 6 steps failed, with 2 ranks' tutti-gpu-check 4096
expect 0 'rank 1 went on without rank 2*0 of 2 steps failed, with 3 ranks' --steps 'smoke, lost-rank' --ranks=3
expect 1 'suite was stopped at its limit of 1 s*1 of 1 steps failed' --steps suite --limit 1
expect 2 "there is no step 'smok'" --steps smok
expect 2 'takes a positive number' --ranks two
expect 1 '/dev/shm has*and NCCL needs' --ranks 99999999
STAND_IN_DEVICES=0 expect 1 'no usable GPU'
TUTTI_TRANSPORT=pigeon expect 1 'smoke FAILED*No other step was run' --steps smoke,suite
exit "$failed"
