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
search=(simulator --seeds 10000 --failures 1)

# plant FILE SOUND FAULTY VERDICT, of which the last is a regular expression
plant() {
  local text output
  text=$(< "$1")
  if [[ $text != *"$2"* ]]; then
    echo "$1 no longer has: $2"
    exit 1
  fi
  printf '%s\n' "${text/"$2"/"$3"}" > "$1"
  ninja -C build --quiet "tests/simulator/${search[0]}"
  if output=$("build/tests/simulator/${search[0]}" "${search[@]:1}") || [[ ! $output =~ $4 ]]; then
    printf 'MISSED in %s: %s\n%s\n' "$1" "$3" "$output"
    missed=$((missed + 1))
  else
    echo "caught in $1: ${output%%$'\n'*}"
  fi
  printf '%s\n' "$text" > "$1"
}

# Both halves of a tie go on.
plant src/fault/paxos.cpp 'lead > 0 || (lead == 0 && has_lowest == true)' 'lead >= 0' 'split the membership'
# A new proposer ignores what an earlier one has had accepted.
plant src/fault/paxos.cpp 'latest.accepted.round > 0 ? latest.survivors : choose()' 'choose()' \
  'split the membership'
# The survivors resume where the last of them stopped.
plant src/fault/paxos.cpp 'std::min(survivors.progress, votes_[rank].progress)' \
  'votes_[rank].progress' 'resumes at'
# Reductions are not compared.
plant src/native/agreement.cpp 'link.count = theirs.count;' 'link.count = theirs.count; theirs.op = mine.op;' \
  'though the ranks disagreed'
# A call that is linked to every rank trusts their announcements alone.
plant src/algorithms/plan.cpp 'tree.agree();' 'if (key.is_sparse) tree.agree();' 'though the ranks disagreed'
# A departure is believed before the frames that it has overtaken.
plant src/world/group_table.cpp 'world_.data->protocol.has_heard(peer, departures.front().position)' 'true' \
  'failed without a fault'
# A timeout blames the ranks that have not been heard from directly.
plant src/fault/diagnosis.cpp '!is_heard[rank] && !(replies[rank] && replies[rank]->has_made_call)' '!is_heard[rank]' \
  'should have named exactly'
# A rank answers about whichever call of a key it has yet to see agreed.
plant src/fault/call_status.cpp 'find_call(*group, request, is_by_number)' \
  'find_call(*group, request, request.key == 0)' 'missed the mismatch'
# The roots of calls on objects are not compared.
plant src/group/call_builder.cpp 'if (has_root(kind_)) signature.root' 'if (false) signature.root' \
  'object (gather|scatter).* though the ranks disagreed|the object that arrived'
# A rank trusts what it has read of a peer's memory, though that peer's call has failed meanwhile.
plant src/native/loans.cpp 'flow.borrowed->is_leased(loan_in(flow.frames.front()))' 'flow.borrowed != nullptr' 'wrong|bits'
# A short call takes an announcement that an older call waits for.
plant src/native/fast_path.cpp 'if (queue == nullptr) return false;' 'if (queue == nullptr || queue->unexpected.empty()) return false;' \
  'succeeded before every rank|wrong result|has the wrong code'
# Away from its root, a broadcast does not hold the call that makes its input.
plant src/group/validate.cpp 'builder.read(input) : builder.await(input)' 'builder.read(input) : void()' \
  'dropped the last handle'
# A scope fails its parent.
plant src/world/communicator.cpp 'stop_calls();
}' 'stop_calls();
  if (members.is_scope && parent() != nullptr) parent()->abort(error);
}' "failed with another request's scope"

# A call that is lost in a reset is taken for whole.
plant src/transport/tcp/stream_channel.cpp 'interrupted_.until = resumption_.until;' '' 'wrong result'

# What a rank that waits in vain is reported for depends on what else wakes it.
stalled='waited for nothing|timed out|outlasted its deadline|found the mismatch late|hangs|in wait\(\)'
# Data that comes before its call has a schedule is dropped if its flow's number is above the size of the group.
plant src/native/receiver.cpp 'if (number >= link.flows.size()) link.flows.resize(number + 1);' \
  'if (number >= link.flows.size()) {
     if (std::cmp_greater(number, transfer.group().size())) return frame.source->release(frame);
     link.flows.resize(number + 1);
   }' 'broadcast.*timed out'
# A rank that opens a scope late is not told that it has failed.
plant src/world/scope_table.cpp 'if (failure) scope.abort(*failure);' '' "$stalled|missed the mismatch"
# A rank asks to be woken, and does not look again before it sleeps.
plant src/scheduler/scheduler.cpp 'return !pass();' 'return true;' "$stalled"
# It drains its doorbell after that last look.
plant src/scheduler/scheduler.cpp 'return !pass();' 'return !pass() && (queue_->doorbell().drain() || true);' "$stalled"
# The loop's timer goes off, and wakes nobody.
plant src/scheduler/loop_driver.cpp 'scheduler_.notify_pollers();' '' "$stalled"
# A thread in wait() is not woken when another finishes its call.
plant src/async/blocking_driver.cpp 'doorbell_->ring();' 'is_rung_ = true;' 'in wait\(\)'

# These need a world in which not every two ranks are neighbours.
search+=(--ranks 20)
# A rank passes on no news but its own.
plant src/control/overlay.cpp 'if (item.number > neighbour.known[item.origin])' \
  'if (item.number > neighbour.known[item.origin] && item.origin == rank_)' "$stalled"
# A refused dial is taken for a death, ahead of the last words of a rank that has closed.
plant src/control/overlay.cpp 'failure == PeerFailure::dead && neighbour != nullptr && neighbour->is_witnessed' 'true' \
  'failed without a fault|has exited or died'
# A reply that was shared before a rank asked is of no use to it.
plant src/fault/watchdog.cpp 'query.awaited.contains(rank))' 'false)' 'should have named exactly|missed the mismatch'
# The ring is not repaired.
plant src/control/overlay.cpp 'if (find_neighbour(peer) == nullptr) add_neighbour(peer);' '' "$stalled"

search=(growing 10000)
# A member that has lost touch during the vote on a grown world may still shrink the old group.
plant src/group/admission.cpp 'core().exclusion = error;' '' 'membership has split'
# A member grows if its own start-up has succeeded, whatever the vote says.
plant src/group/admission.cpp 'stands = vote(has_started);' 'stands = vote(has_started) || has_started;' \
  'membership has split'

((missed == 0))
