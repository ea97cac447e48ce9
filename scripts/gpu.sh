# shellcheck shell=bash disable=SC2154
# Builds what scripts/gpu-check runs, and packs it. Needs install.sh and build.sh.

gpu_programs=(src/cli/tutti tests/suite/suite tests/conformance tests/gpu/lost_rank bench/gpu)

build_gpu_programs() {
  need "${test_packages[@]}"
  configure build "${test_options[@]}" -Dnccl=enabled
  ninja -C build "${gpu_programs[@]}"
}

# pack_gpu_check BUILD_FOLDER FILE: the programs, and every library of theirs but glibc's.
pack_gpu_check() {
  local scratch program root
  scratch=$(mktemp -d)
  root=$scratch/tutti-gpu-check
  mkdir -p "$root"/{lib,data}
  for program in "${gpu_programs[@]}"; do
    install -D --strip "$1/$program" "$root/$program"
    ldd "$1/$program" | awk '$3 ~ /^\// && $1 !~ /^lib(c|m|dl|rt|pthread)\./ { print $3 }' | xargs -r cp -Lt "$root/lib"
  done
  cp scripts/gpu-check "$root"
  cp tests/conformance/data/{collectives,redistribute}.jsonl "$root/data"
  tar -czf "$2" -C "$scratch" tutti-gpu-check
  rm -r "$scratch"
  echo "dev: wrote $2 ($(du -m "$2" | cut -f1) MiB); unpack it on a GPU host and run tutti-gpu-check/gpu-check"
}
