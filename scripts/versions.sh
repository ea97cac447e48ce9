# shellcheck shell=bash
# Fetches the other versions of what Tutti depends on, for CI and the slow tests. Needs install.sh.

pytorch='pytorch-cpu=2.13'
# The oldest store that works, the last without PING, one without BARRIER, and the newest.
other_pytorches=(pytorch-cpu=2.3.1 pytorch-cpu=2.4.1 pytorch-cpu=2.10 pytorch-cpu)
newest_libraries=(fmt asio cli11 dlpack libhwy liburing nlohmann_json openssl zlib libboost-headers)
aarch64_root=$PWD/.cache/aarch64

# need_aarch64_libraries: unpacks Debian's packages for arm64 in aarch64_root, unless that has been done. Apt keeps its
# lists there too, so this needs no rights, and the system gets no second architecture.
need_aarch64_libraries() (
  local archive state=$aarch64_root/apt
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=root
    -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state")
  [[ -e $aarch64_root/.complete ]] && return
  echo "dev: unpacking Debian's libraries for arm64 in $aarch64_root"
  rm -rf "$aarch64_root"
  mkdir -p "$state"/{lists,archives}/partial && touch "$state/status" && "${apt[@]}" update &&
    "${apt[@]}" install --download-only --no-install-recommends libasio-dev libfmt-dev libhwy-dev libcli11-dev \
      libgloo-dev liburing-dev libssl-dev nlohmann-json3-dev > /dev/null || return
  for archive in "$state"/archives/*.deb; do
    # The cross compiler brings its own C and C++ libraries.
    [[ ${archive##*/} =~ ^(libc6|libgcc|libstdc|linux-libc) ]] || dpkg --extract "$archive" "$aarch64_root" || return
  done
  rm -r "$state" && touch "$aarch64_root/.complete"
)

# What the tests of the suite `bindings` need. tests/asio/meson.build names the same versions.
need_other_asios() {
  need clang-19 libboost1.81-dev
  need_conda asio=1.36 && need_conda libboost-headers=1.91
}

# Exports the variables that the tests read. One whose folder is missing says that it skipped.
need_other_versions() {
  local package others=
  if command -v micromamba > /dev/null; then
    for package in "$pytorch" "${other_pytorches[@]}"; do need_conda "$package" || true; done
    need_conda "${newest_libraries[@]}" || true
    need_conda safetensors numpy || true
    (need_other_asios) || true
  fi
  if grep -qsx 'ID=debian' /etc/os-release; then
    need g++-aarch64-linux-gnu qemu-user
    need_aarch64_libraries || true
  fi
  for package in "${other_pytorches[@]}"; do others+=${others:+:}$(conda_prefix "$package"); done
  export PYTORCH=${PYTORCH:-$(conda_prefix "$pytorch")} OTHER_PYTORCHES=${OTHER_PYTORCHES:-$others}
  export NEWEST_LIBRARIES=${NEWEST_LIBRARIES:-$(conda_prefix "${newest_libraries[0]}")}
  export SAFETENSORS=${SAFETENSORS:-$(conda_prefix safetensors)}
  export AARCH64_ROOT=${AARCH64_ROOT:-$aarch64_root}
}
