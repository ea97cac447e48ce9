#!/usr/bin/env bash
# Builds the library, the `tutti` program, every public header and the examples against the newest libraries, and runs
# some of them. Usage: newest_test.sh SOURCE_FOLDER BUILD_FOLDER
# NEWEST_LIBRARIES is the prefix in which `./dev test --full` has installed those of conda-forge.
set -euo pipefail
unset LD_LIBRARY_PATH
cd "$1"
folder=$2
prefix=${NEWEST_LIBRARIES-}
source scripts/build.sh

if [[ ! -e $prefix/lib/pkgconfig/fmt.pc ]]; then
  echo 'skipped: NEWEST_LIBRARIES names no prefix with fmt'
  exit 77
fi
export PKG_CONFIG_PATH=$prefix/lib/pkgconfig:$prefix/share/pkgconfig
for package in fmt asio CLI11 libhwy liburing libssl libcrypto nlohmann_json zlib; do
  echo "$package $(pkg-config --modversion "$package")"
done

export BOOST_ROOT=$prefix

# The prefix's libraries need its libstdc++, which is newer than the compiler's.
configure "$folder" "${test_options[@]}" -Dbuildtype=custom -Doptimization=1 -Ddebug=false \
  "-Dcpp_args=-isystem$prefix/include" "-Dcpp_link_args=-L$prefix/lib -Wl,-rpath,$prefix/lib"
ninja -C "$folder" build.ninja
mapfile -t programs < <(ninja -C "$folder" -t targets all | sed -n 's/^\(examples\/[^:]*\): cpp_LINKER$/\1/p')
ninja -C "$folder" src/cli/tutti "${programs[@]}" tests/unit/unit tests/interop/interop tests/versions/fmt_version

# Each by itself, so that none relies on another for a header of fmt's, or on Asio for a standard one.
for macro in -UTUTTI_NO_ASIO -DTUTTI_NO_ASIO; do
  printf '%s\n' include/tutti/*.hpp | xargs -P "$(nproc)" -I HEADER g++ -std=c++20 -Wall -Wextra -Werror "$macro" \
    -Iinclude "-isystem$prefix/include" -include HEADER -fsyntax-only -x c++ /dev/null
done

set -x
# The headers that were compiled, and the library that is loaded, are the prefix's.
[[ $("$folder/tests/versions/fmt_version") == "fmt $(pkg-config --modversion fmt)" ]]
ldd "$folder/src/cli/tutti" | grep -F "$prefix/lib/libfmt.so"
[[ $(ninja -C "$folder" -t deps | grep -F /include/fmt/ | grep -cvF "$prefix/include/fmt/") == 0 ]]

"$folder/src/cli/tutti" run -n 3 "$folder/examples/tour"
TUTTI_TRANSPORT=tcp "$folder/src/cli/tutti" run -n 3 "$folder/examples/tour"
"$folder/src/cli/tutti" run -n 2 "$folder/examples/quickstart"
meson test -C "$folder" --no-rebuild --print-errorlogs unit interop custom_backend mesh_2d-4 expert_routing-2 pipeline-3
