#!/usr/bin/env bash
# Builds and runs a program for each package outside the checkout, in one of the ways that docs/installing.md gives.
# Usage: outside_test.sh pkg-config|cmake|meson SOURCE_FOLDER BUILD_FOLDER
set -euo pipefail
unset LD_LIBRARY_PATH # Meson points it at the build folder.
source_folder=$2
build_folder=$3
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cp "$source_folder"/{examples/tour.cpp,tests/install/core.cpp} .
sed '/^#include <tutti.tutti.hpp>$/a namespace asio = boost::asio;' tour.cpp > boost_tour.cpp

fail() {
  echo "$1"
  exit 1
}

skip_without() {
  command -v "$1" > /dev/null && return
  echo "skipped: there is no $1"
  exit 77
}

# Boost.URL came with 1.81.
has_boost=true
if ! g++ -E -include boost/url.hpp -x c++ /dev/null &> /dev/null; then
  echo 'There is no Boost 1.81 or later, so tutti-boost is left out.'
  has_boost=false
fi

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

# check_package PACKAGE SOURCE UNWANTED: builds and runs SOURCE, which must include no file that matches UNWANTED.
check_package() {
  local flags
  read -ra flags <<< "$(pkg-config --define-variable=prefix="$prefix" --cflags --libs "$1")"
  g++ -std=c++20 -Wall -Wextra -Werror -MD -MF included "$2" "${flags[@]}" -o program
  ! grep -E -m 1 "$3" included || fail "$1 needs that header"
  "$prefix/bin/tutti" run -n 3 ./program
}

# expect_refusal PACKAGE MESSAGE: what a user is told whose system has no Asio, or no other header for that matter.
expect_refusal() {
  local flags
  read -ra flags <<< "$(pkg-config --define-variable=prefix="$prefix" --cflags "$1")"
  mkdir -p bare && touch bare/utility
  [[ $(g++ -std=c++20 -nostdinc -Ibare "${flags[@]}" -E -include tutti/async.hpp -x c++ /dev/null 2>&1) == *"$2"* ]] ||
    fail "$1 does not say that its Asio is missing"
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

  check_package tutti-core core.cpp 'asio/version.hpp|/boost/'
  if "$has_boost"; then check_package tutti-boost boost_tour.cpp 'include/asio/'; fi
  expect_refusal tutti 'Tutti needs standalone Asio'
  expect_refusal tutti-boost 'tutti-boost needs the headers of Boost'
}

with_cmake() {
  skip_without cmake
  install_tutti
  cp "$source_folder/tests/install/cmake/CMakeLists.txt" .
  cmake -G Ninja -B build -DCMAKE_PREFIX_PATH="$prefix" -DHAS_BOOST="$has_boost"
  cmake --build build
  (cd build && ctest --output-on-failure --no-tests=error)
  expect_linkage build/tour_tutti build/tour_static

  # With no folder in which to find an Asio, only a project that requires one is refused.
  local component hidden=(-DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_FIND_ROOT_PATH="$scratch/nothing"
    -DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY)
  cmake -G Ninja -B bare "${hidden[@]}" -DCOMPONENTS=
  cmake -G Ninja -B bare -DCOMPONENTS=core
  for component in asio boost; do
    [[ $(cmake -G Ninja -B bare -DCOMPONENTS=$component 2>&1) == *"tutti_${component^^}_INCLUDE_DIR"* ]] ||
      fail "the component $component does not say what is missing"
  done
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
dependency_names = tutti, tutti-boost, tutti-core
program_names = tutti
END
  export CCACHE_BASEDIR=$scratch
  meson setup build -Dbuildtype=plain --force-fallback-for=tutti
  local expected=$'tour\ncore'
  if "$has_boost"; then expected+=$'\nboost_tour'; fi
  [[ $(meson test -C build --no-rebuild --list) == "$expected" ]] || fail "the project has other tests than its own"
  ! grep -E '"file": ".*/tutti/(tests|examples|bench)/' build/compile_commands.json || fail 'those should be off'
  grep -q -e '-Werror.*tour\.cpp' build/compile_commands.json || fail "the project's own -Werror is off"
  ! grep -e '-Werror.*-o subprojects/' build/compile_commands.json || fail '-Werror has reached Tutti'
  meson test -C build --print-errorlogs
}

"with_${1/-/_}"
