# shellcheck shell=bash disable=SC2034
# What our own builds need, and how they are configured.

build_packages=(g++ meson ninja-build pkg-config ccache libasio-dev libfmt-dev libhwy-dev libcli11-dev libgloo-dev
  liburing-dev libssl-dev nlohmann-json3-dev)
test_packages=("${build_packages[@]}" doctest-dev zlib1g-dev iproute2 nftables)
test_packages+=(libdlpack-dev libeigen3-dev)

# So that clones in different folders share what ccache has kept.
export CCACHE_BASEDIR=${CCACHE_BASEDIR-$PWD} CCACHE_NOHASHDIR=1

build_options=(-Dwerror=true -Dgloo=enabled)
test_options=(-Dtests=enabled -Dexamples=enabled -Ddefault_library=both)

# configure FOLDER [OPTION...]: sets the folder up, unless it already has these Meson options and build_options.
configure() {
  local folder=$1 options=("${build_options[@]}" "${@:2}") wipe=()
  local record=$folder/dev-options
  if [[ -f $folder/build.ninja && -f $record ]] && ! printf '%s\n' "${options[@]}" | grep -qvxFf "$record"; then
    return
  fi
  # Meson remembers that a header was missing, so only a wipe makes it look again. ccache keeps that cheap.
  [[ -f $folder/meson-private/coredata.dat ]] && wipe=(--wipe)
  meson setup "${wipe[@]}" "$folder" "${options[@]}" && printf '%s\n' "${options[@]}" > "$record"
}
