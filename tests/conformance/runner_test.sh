#!/usr/bin/env bash
# The runner must fail what is wrong, and what it cannot run. Usage: runner_test.sh RUNNER DATA_FOLDER
set -euo pipefail
runner=$1 data=$2
export TUTTI_BACKEND=native

good='{"id":"x","op":"all_reduce","api":"c10d","world_size":2,"group":[0,1],"dtype":"i32","args":{"reduce_op":"sum"},'
good+='"inputs":[[{"shape":[2],"data":[1,2]}],[{"shape":[2],"data":[3,5]}]],'
good+='"outputs":[[{"shape":[2],"data":[4,7]}],[{"shape":[2],"data":[4,7]}]]}'

# fails REASON LINE: between two good cases, this one fails for that reason.
fails() {
  local output status=0
  output=$("$runner" <(printf '%s\n' "$good" "$2" "$good")) || status=$?
  [[ $status == 1 && $output == *"$1"*$'\n2 passed, 1 failed' ]] && return
  echo "expected '$1', but got status $status and: $output" >&2
  return 1
}

[[ $("$runner" <(echo "$good")) == '1 passed, 0 failed' ]]
fails 'FAILED x (line 2)' "${good/4,7/4,8}"
fails 'was accepted' "${good/\"args\"/\"error\":true,\"args\"}"
fails 'parse error' "${good:0:50}"
fails 'does not fit its shape' "${good/1,2/1}"
fails 'not an integer' "${good/1,2/1.5,2}"
fails 'no c10d form of frobnicate' "${good/\"all_reduce\"/\"frobnicate\",\"error\":true}"
fails 'world_size' "${good/\"world_size\":2/\"world_size\":0}"
fails 'no known format' '{"id":"x"}'

# spoilt FORMAT OLD NEW: the first case of that format that has the text OLD, with NEW in its place.
spoilt() {
  local line
  line=$(grep -m 1 -F "$2" "$data/$1.jsonl")
  echo "${line/"$2"/"$3"}"
}
fails 'but expected' "$(spoilt layout '"ranks":[0,' '"ranks":[1,')"
fails 'no layout operation' "$(spoilt layout '"op":"cosize"' '"op":"frobnicate","error":true')"
fails 'but expected' "$(spoilt mesh '"coordinate":[' '"coordinate":[7,')"
fails 'was accepted' "$(spoilt mesh '"op":"slice"' '"op":"slice","error":true')"
fails 'but should be' "$(spoilt redistribute '"outputs":[{"shape":[' '"outputs":[{"shape":[1,')"
fails 'but should be' "$(spoilt redistribute '"global":{"shape":[' '"global":{"shape":[1,')"
fails 'the cost is' "$(spoilt cost '"cost":9' '"cost":8')"
fails 'the plan' "$(spoilt cost '"plan":[{"mesh_dim":' '"plan":[{"mesh_dim":1')"
