#!/usr/bin/env bash
# Compiles this folder's tests for one Asio, and runs them against a shared library that is already built.
# Usage: binding_test.sh SOURCE_FOLDER WORK_FOLDER LIBRARY COMPILER HEADER [FLAG...]
# It skips without COMPILER, or without the file HEADER of that Asio. Flags that start with -l are for the linker.
set -euo pipefail
tests=$1/tests
library=$(realpath "$3")
compiler=$4
flags=(-std=c++20 -Wall -Wextra -Werror -Wno-subobject-linkage "-I$1/include" "-I$tests")
[[ $compiler != clang* ]] || flags+=(-Wno-unknown-warning-option)
libraries=(-lfmt -pthread)
for flag in "${@:6}"; do
  if [[ $flag == -l* ]]; then libraries+=("$flag"); else flags+=("$flag"); fi
done

if ! command -v "$compiler" > /dev/null || [[ ! -e $5 ]]; then
  echo "skipped: this needs $compiler and $5"
  exit 77
fi

mkdir -p "$2"
cd "$2"
printf '#include "%s"\n' "$tests"/asio/*_test.cpp "$tests/support/ranks.cpp" > unit.cpp
cache=$(command -v ccache || echo env)
"$cache" "$compiler" "${flags[@]}" -c unit.cpp
"$cache" "$compiler" -std=c++20 -c "$tests/support/doctest_main.cpp"
"$compiler" unit.o doctest_main.o "$library" "-Wl,-rpath,${library%/*}" "${libraries[@]}" -o tests
# Handler tracking prints a line for each event.
./tests 2>&1 | { grep -av '^@asio|' || true; }
