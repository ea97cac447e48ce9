#!/usr/bin/env bash
# Checks that the shared library exports what the headers mark with TUTTI_API, Asio's own state, and nothing else.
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
done < <(find "$1" -name '*.hpp' -exec cat {} + | tr '\n' ' ' |
  grep -oP '(class|struct) TUTTI_API \K\w+|TUTTI_API [^;{(]*?\K(\w+|operator[^\w\s(]+)(?=\()')

symbols=$(nm --dynamic --defined-only --demangle "$2" | cut -d ' ' -f 3- | sed 's/\[abi:cxx11\]//g')
public='^tutti::(cuda::|detail::|testing::)?([A-Z][[:alnum:]]*::)?([^(:]+)(\(|$)'
while read -r symbol; do
  name=${symbol##* for }
  if [[ $name =~ (hwy|nlohmann|gloo):: ]]; then
    fail "of a dependency: $symbol"
  elif [[ $name =~ $public ]]; then
    owner=${BASH_REMATCH[2]%::} member=${BASH_REMATCH[3]}
    [[ ${is_marked[${owner:-$member}]-}${is_marked[$member]-} ]] || fail "not marked: $symbol"
  elif [[ $name != *asio::* || $name == tutti::* ]] && [[ $name != 'std::hash<tutti::DeviceMesh>::'* ]]; then
    fail "not public: $symbol"
  fi
done <<< "$symbols"

# Were any of Asio's hidden, a program and the library would disagree on errors, services or the running thread.
for needed in 'tutti::run\(' 'typeinfo for tutti::Error' 'asio::system_category\(\)::instance' \
  'asio::detail::call_stack<asio::detail::thread_context, .*>::top_' \
  'asio::detail::execution_context_service_base<asio::detail::scheduler>::id'; do
  grep -qE "^$needed" <<< "$symbols" || fail "not exported: $needed"
done
hidden=$(nm --defined-only --demangle "$2" | grep -E '^\w+ [bd] asio::.*::(instance_?|top_|value_|id)$' |
  grep -v tutti:: || true)
[[ -z $hidden ]] || fail "Asio's state is hidden: $hidden"

soname=$(objdump --private-headers "$2" | awk '$1 == "SONAME" { print $2 }')
[[ $soname == "$3" ]] || fail "the soname is '$soname', not '$3'"
exit "$status"
