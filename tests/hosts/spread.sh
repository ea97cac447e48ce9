#!/usr/bin/env bash
# Usage: spread.sh 'HOST...' COMMAND...
#
# A stand-in for a launcher, under on_hosts.sh. It starts a rank on each of the numbered hosts, with RANK, WORLD_SIZE
# and HOST set, and fails if any rank does. Each rank may change its own mounts and host name.
set -euo pipefail
read -ra hosts <<< "$1"
pids=()
for rank in "${!hosts[@]}"; do
  RANK=$rank WORLD_SIZE=${#hosts[@]} HOST=${hosts[rank]} \
    nsenter --net="$TEST_HOSTS/host${hosts[rank]}" unshare --mount --uts "${@:2}" &
  pids+=($!)
done
status=0
for pid in "${pids[@]}"; do wait "$pid" || status=1; done
exit "$status"
