#!/usr/bin/env bash
# planted_bugs_test.sh SOURCE_ROOT: plants one bug at a time in a copy of the sources. The simulator must catch each,
# and for the right reason.
set -euo pipefail
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
tar -C "$1" --exclude='./build*' --exclude='./.*' -c . | tar -C "$copy" -x
cd "$copy"
export CCACHE_BASEDIR=$copy
meson setup build -Dbuildtype=custom -Doptimization=0 -Ddebug=false -Dtests=enabled -Dgloo=disabled > /dev/null
missed=0

# plant FILE SOUND FAULTY VERDICT
plant() {
  local text output
  text=$(< "$1")
  if [[ $text != *"$2"* ]]; then
    echo "$1 no longer has: $2"
    exit 1
  fi
  printf '%s\n' "${text/"$2"/"$3"}" > "$1"
  ninja -C build --quiet tests/simulator/simulator
  if output=$(build/tests/simulator/simulator --seeds 10000 --failures 1) || [[ $output != *"$4"* ]]; then
    printf 'MISSED in %s: %s\n%s\n' "$1" "$3" "$output"
    missed=$((missed + 1))
  else
    echo "caught in $1: ${output%%$'\n'*}"
  fi
  printf '%s\n' "$text" > "$1"
}

# Both halves of a tie go on.
plant src/engine/election.cpp 'lead > 0 || (lead == 0 && has_lowest == true)' 'lead >= 0' 'split the membership'
# A new proposer ignores what an earlier one has had accepted.
plant src/engine/election.cpp 'latest.accepted.round > 0 ? latest.survivors : choose()' 'choose()' \
  'split the membership'
# The survivors resume where the last of them stopped.
plant src/engine/election.cpp 'std::min(survivors.calls_completed, votes_[rank].calls_completed)' \
  'votes_[rank].calls_completed' 'resumes at'
# Reductions are not compared.
plant src/backend/native/agreement.cpp 'link.count = theirs.count;' 'link.count = theirs.count; theirs.op = mine.op;' \
  'though the ranks disagreed'
# A call that is linked to every rank trusts their open frames alone.
plant src/algorithms/plan.cpp 'tree.agree();' 'if (problem.is_sparse) tree.agree();' 'though the ranks disagreed'
# A goodbye is believed before the frames that it has overtaken.
plant src/engine/directory.cpp '!engine_.exchange()->has_heard(peer, position)' 'false' 'failed without a fault'
# A timeout blames the ranks that have not been heard from directly.
plant src/engine/blame.cpp '!is_heard[rank] && !(answers[rank] && answers[rank]->has_made_it)' '!is_heard[rank]' \
  'should have named exactly'

((missed == 0))
