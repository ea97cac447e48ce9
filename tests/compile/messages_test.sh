#!/usr/bin/env bash
# What a compiler says about this folder's mistakes. Usage: messages_test.sh INCLUDE_FOLDER COMPILER [ARGUMENT...]
set -euo pipefail
here=$(dirname "$0")
compile=("${@:2}" -std=c++20 -fsyntax-only -Wall -Wextra -Wpedantic "-I$1")

if ! command -v "$2" > /dev/null; then
  echo "skipped: this needs $2"
  exit 77
fi

# says FILE FLAG: the errors and warnings for FILE match its `says:` comments, one for one.
says() {
  local output expected found index
  output=$(LC_ALL=C "${compile[@]}" "$2" "$here/$1" 2>&1) || true
  mapfile -t expected < <(sed -n 's|.*// says: ||p' "$here/$1")
  mapfile -t found < <(grep -E ': (fatal error|error|warning): ' <<< "$output")
  for index in "${!expected[@]}"; do
    [[ ${#found[@]} == "${#expected[@]}" && ${found[index]} == *"${expected[index]}"* ]] && continue
    echo "expected ${#expected[@]} messages, with '${expected[index]}' in number $((index + 1)), but got: $output" >&2
    return 1
  done
}

says remedies.cpp -DTUTTI_NO_ASIO
says unawaited.cpp -DTUTTI_WARN_UNAWAITED
"${compile[@]}" -Werror "$here/unawaited.cpp"
