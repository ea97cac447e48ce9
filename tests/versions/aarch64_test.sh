#!/usr/bin/env bash
# Builds the unit tests and the suite for aarch64, and runs them under qemu-user.
# Usage: aarch64_test.sh SOURCE_FOLDER BUILD_FOLDER
# AARCH64_ROOT is a folder with Debian's libraries for arm64, which `./dev test --full` unpacks.
set -euo pipefail
unset LD_LIBRARY_PATH CXX CXXFLAGS CPPFLAGS LDFLAGS
cd "$1"
folder=$2
root=${AARCH64_ROOT-}
source scripts/build.sh

if [[ ! -d $root/usr/include ]] || ! hash aarch64-linux-gnu-g++ qemu-aarch64; then
  echo 'skipped: this needs aarch64-linux-gnu-g++, qemu-aarch64 and AARCH64_ROOT'
  exit 77
fi

libraries=$root/usr/lib/aarch64-linux-gnu:$root/lib/aarch64-linux-gnu:$root/usr/lib
mkdir -p "$folder"
cat > "$folder/cross.new" << END2
[host_machine]
system = 'linux'
cpu_family = 'aarch64'
cpu = 'aarch64'
endian = 'little'

[binaries]
cpp = ['ccache', 'aarch64-linux-gnu-g++']
ar = 'aarch64-linux-gnu-ar'
strip = 'aarch64-linux-gnu-strip'
pkgconfig = 'pkg-config'
exe_wrapper = ['qemu-aarch64', '-L', '/usr/aarch64-linux-gnu', '-E', 'LD_LIBRARY_PATH=/usr/aarch64-linux-gnu/lib:$libraries']

[properties]
sys_root = '$root'
pkg_config_libdir = ['$root/usr/lib/aarch64-linux-gnu/pkgconfig', '$root/usr/share/pkgconfig']

[built-in options]
cpp_args = ['-isystem$root/usr/include', '-isystem$root/usr/include/aarch64-linux-gnu']
cpp_link_args = ['-L$root/usr/lib', '-L$root/usr/lib/aarch64-linux-gnu', '-Wl,-rpath-link,$libraries']
END2
cmp -s "$folder"/cross.{new,ini} || mv "$folder"/cross.{new,ini}

configure "$folder/build" "--cross-file=$folder/cross.ini" -Dbuildtype=custom -Doptimization=1 -Ddebug=false \
  -Dboost=disabled -Dnccl=disabled -Dexamples=disabled -Ddefault_library=static
ninja -C "$folder/build" tests/unit/unit tests/suite/suite
[[ $(readelf --file-header "$folder/build/tests/suite/suite") == *AArch64* ]]

run() {
  meson test -C "$folder/build" --no-rebuild --print-errorlogs --timeout-multiplier 4 "$@"
}
# The unit tests try each instruction set that the processor has, so they get one with SVE2. That is slow to emulate,
# so the suite gets one with only NEON.
QEMU_CPU=max,sve256=on run unit
QEMU_CPU=neoverse-n1 run suite-native suite-tcp suite-gloo suite-once
