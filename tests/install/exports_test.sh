#!/usr/bin/env bash
# Checks that the shared library exports what the headers mark with TUTTI_API and nothing else, and has no Asio.
# Usage: exports_test.sh HEADERS_FOLDER LIBRARY SONAME
set -euo pipefail
status=0

fail() {
  echo "$1"
  status=1
}

# The word after `class TUTTI_API`, or else the last before the bracket of a function.
declare -A is_marked
while read -r name; do
  is_marked[$name]=1
done < <(find "$1" -name '*.hpp' -exec cat {} + | tr '\n' ' ' | sed 's/()>/>/g' |
  grep -oP '(class|struct) TUTTI_API \K\w+|TUTTI_API [^;{(]*?\K(\w+|operator[^\w\s(]+)(?=\()')

symbols=$(nm --dynamic --defined-only --demangle "$2" | cut -d ' ' -f 3- | sed 's/\[abi:cxx11\]//g')
public='^tutti::(checkpoint::|cuda::|detail::|testing::)?([A-Z][[:alnum:]]*::)?([^(:]+)(\(|$)'
while read -r symbol; do
  name=${symbol##* for }
  name=${name#non-virtual thunk to }
  if [[ $name =~ (hwy|nlohmann|gloo):: ]]; then
    fail "of a dependency: $symbol"
  elif [[ $name =~ $public ]]; then
    owner=${BASH_REMATCH[2]%::} member=${BASH_REMATCH[3]}
    [[ ${is_marked[${owner:-$member}]-}${is_marked[$member]-} ]] || fail "not marked: $symbol"
  elif [[ $name != 'std::hash<tutti::DeviceMesh>::'* ]]; then
    fail "not public: $symbol"
  fi
done <<< "$symbols"

for needed in 'tutti::init\(' 'typeinfo for tutti::Error'; do
  grep -qE "^$needed" <<< "$symbols" || fail "not exported: $needed"
done

# Local and undefined symbols too. Any of Asio's would tie the library to one Asio, and to its macros.
all_symbols=$(nm --demangle "$2")
grep -q ' t tutti::' <<< "$all_symbols" || fail 'the library has been stripped, so its local symbols cannot be checked'
! grep -E -m 10 'asio::|_asio|boost::' <<< "$all_symbols" || fail "those are Asio's, or a binding's"

soname=$(objdump --private-headers "$2" | awk '$1 == "SONAME" { print $2 }')
[[ $soname == "$3" ]] || fail "the soname is '$soname', not '$3'"
exit "$status"
