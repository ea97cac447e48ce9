# shellcheck shell=bash
# Finds and installs what a command needs.

# What each Debian package must provide: a program, a <header> or a /path. Looking for that, rather than asking dpkg,
# works on any system and accepts a copy that was installed another way.
declare -A provides=(
  [ccache]=ccache
  [clang-19]=clang++-19
  [clang-format-19]=clang-format-19
  [clang-tidy-22]=clang-tidy-22
  [cmake]=cmake
  [dataset-fashion-mnist]=/usr/share/datasets/fashion-mnist
  [debootstrap]=/usr/sbin/debootstrap
  [doctest-dev]='<doctest/doctest.h>'
  [g++]=${CXX:-g++}
  [g++-aarch64-linux-gnu]=aarch64-linux-gnu-g++
  [git]=git
  [iproute2]=ip
  [jq]=jq
  [libasio-dev]='<asio/version.hpp>'
  [libboost1.81-dev]='<boost/url.hpp>'
  [libclang-rt-19-dev]=/usr/lib/llvm-19/lib/clang/19/include/fuzzer
  [libcli11-dev]='<CLI/CLI.hpp>'
  [libdlpack-dev]='<dlpack/dlpack.h>'
  [libeigen3-dev]='<eigen3/Eigen/Core>'
  [libfmt-dev]='<fmt/format.h>'
  [libgloo-dev]='<gloo/config.h>'
  [libhwy-dev]='<hwy/highway.h>'
  [libmpich-dev]='<mpich/mpi.h>'
  [libopenmpi-dev]='<openmpi/mpi.h>'
  [libssl-dev]='<openssl/hmac.h>'
  [liburing-dev]='<liburing.h>'
  [meson]=meson
  [mpich]=mpiexec.mpich
  [mypy]=mypy
  [nftables]=/usr/sbin/nft
  [ninja-build]=ninja
  [nlohmann-json3-dev]='<nlohmann/json.hpp>'
  [openmpi-bin]=mpirun.openmpi
  [openssl]=openssl
  [patchelf]=patchelf
  [pkg-config]=pkg-config
  [python3]=python3
  [qemu-user]=qemu-aarch64
  [shellcheck]=shellcheck
  [spin]=spin
  [zlib1g-dev]='<zlib.h>'
)

is_present() {
  local thing=${provides[$1]} compiler
  case $thing in
    /*) [[ -e $thing ]] ;;
    \<*)
      read -ra compiler <<< "${CXX:-g++} ${CPPFLAGS-} ${CXXFLAGS-}"
      printf '#if !__has_include(%s)\n#error\n#endif\n' "$thing" | "${compiler[@]}" -E -x c++ - &> /dev/null
      ;;
    *) command -v "${thing%% *}" > /dev/null ;;
  esac
}

# need PACKAGE...: on Debian, installs those that are missing. Elsewhere, names them and exits.
need() {
  local package missing=() as_root=()
  for package; do
    is_present "$package" || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  ((EUID == 0)) || as_root=(sudo)
  if ! grep -qsx 'ID=debian' /etc/os-release || ! command -v "${as_root[0]-apt-get}" > /dev/null; then
    echo 'dev: install these, then try again (the package names are those of Debian 12):' >&2
    for package in "${missing[@]}"; do
      printf '  %-24s for %s\n' "$package" "${provides[$package]}" >&2
    done
    exit 1
  fi
  echo "dev: installing ${missing[*]}"
  # One unreachable source fails the update, yet the install may well succeed.
  "${as_root[@]}" apt-get update -qq || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}" > /dev/null || exit
}

# conda_prefix PACKAGE[=VERSION]: the folder that need_conda installs it in.
conda_prefix() {
  echo "$PWD/.cache/conda/${1/=/-}"
}

# need_conda PACKAGE[=VERSION] [MORE...]: installs them from conda-forge, in the first one's folder, unless that has
# been done. Needs micromamba.
need_conda() {
  local prefix
  prefix=$(conda_prefix "$1")
  [[ -e $prefix/.complete ]] && return
  echo "dev: installing $* from conda-forge in $prefix"
  rm -rf "$prefix"
  micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$@" > /dev/null && touch "$prefix/.complete"
}
