#!/usr/bin/env bash
# Builds and runs the tour outside the checkout, in one of the ways that docs/installing.md gives.
# Usage: outside_test.sh pkg-config|cmake|meson SOURCE_FOLDER BUILD_FOLDER
set -euo pipefail
unset LD_LIBRARY_PATH # Meson points it at the build folder.
source_folder=$2
build_folder=$3
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cp "$source_folder/examples/tour.cpp" .

fail() {
  echo "$1"
  exit 1
}

skip_without() {
  command -v "$1" > /dev/null && return
  echo "skipped: there is no $1"
  exit 77
}

# Sets `prefix`. That is not where the build was configured to go, so all that follows tests a moved installation.
install_tutti() {
  meson install -C "$build_folder" --no-rebuild --quiet --destdir "$scratch/root"
  package=$(find "$scratch/root" -name tutti.pc)
  prefix=$scratch/root$(pkg-config --variable=prefix "$package")
}

# expect_linkage SHARED_PROGRAM STATIC_PROGRAM
expect_linkage() {
  [[ $(ldd "$1") == *"$prefix/"*libtutti.so* ]] || fail "$1 does not load the installed library"
  [[ $(ldd "$2") != *libtutti* ]] || fail "$2 loads the shared library"
}

with_pkg_config() {
  local name flags
  install_tutti
  export PKG_CONFIG_PATH=${package%/*}${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
  read -ra flags <<< "$(pkg-config --define-variable=prefix="$prefix" --cflags tutti)"
  [[ $(g++ -std=c++17 -E tour.cpp "${flags[@]}" 2>&1 > /dev/null) == *'Tutti needs C++20'* ]] ||
    fail 'an older standard is not refused clearly'
  g++ -std=c++20 -Wall -Wextra -Werror -c tour.cpp "${flags[@]}"
  for name in tutti tutti-static; do
    read -ra flags <<< "$(pkg-config --define-variable=prefix="$prefix" --libs "$name")"
    g++ tour.o "${flags[@]}" -o "tour-$name"
    "$prefix/bin/tutti" run -n 3 "./tour-$name"
  done
  expect_linkage tour-tutti tour-tutti-static
}

with_cmake() {
  skip_without cmake
  install_tutti
  cp "$source_folder/tests/install/cmake/CMakeLists.txt" .
  cmake -G Ninja -B build -DCMAKE_PREFIX_PATH="$prefix"
  cmake --build build
  (cd build && ctest --output-on-failure --no-tests=error)
  expect_linkage build/tour_tutti build/tour_static
}

with_meson() {
  skip_without git
  # A repository of the files as they are now, committed or not.
  mkdir origin subprojects
  tar -C "$source_folder" --exclude='./build*' --exclude='./.*' -c . | tar -C origin -x
  git -C origin init --quiet --initial-branch main
  git -C origin add .
  git -C origin -c user.name=test -c user.email=test@localhost -c commit.gpgSign=false commit --quiet --message Tutti

  cp "$source_folder/tests/install/meson/meson.build" .
  cat > subprojects/tutti.wrap << END
[wrap-git]
url = file://$scratch/origin
revision = main

[provide]
dependency_names = tutti
program_names = tutti
END
  export CCACHE_BASEDIR=$scratch
  meson setup build -Dbuildtype=plain --force-fallback-for=tutti
  [[ $(meson test -C build --no-rebuild --list) == tour ]] || fail "the project has tests of Tutti's"
  ! grep -E '"file": ".*/tutti/(tests|examples|bench)/' build/compile_commands.json || fail 'those should be off'
  grep -q -e '-Werror.*tour\.cpp' build/compile_commands.json || fail "the project's own -Werror is off"
  ! grep -e '-Werror.*-o subprojects/' build/compile_commands.json || fail '-Werror has reached Tutti'
  meson test -C build --print-errorlogs
}

"with_${1/-/_}"
