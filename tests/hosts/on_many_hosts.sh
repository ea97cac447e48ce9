#!/usr/bin/env bash
# Usage: on_many_hosts.sh HOSTS RANKS COMMAND...
#
# Runs the command as a job of RANKS, in blocks on HOSTS network namespaces, which are private to it and end with it.
# It fails if any rank does, and prints nothing of its own unless LAUNCH_TIME names a file for the time of the launch.
# The hosts are routed, not bridged: the kernel has one small table of link-layer neighbours for all namespaces.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

if [[ $1 != --inside ]]; then exec unshare --map-root-user --net --mount "$0" --inside "$@"; fi
hosts=$2
ranks=$3
shift 3

mount -t tmpfs none /run
echo 1 > /proc/sys/net/ipv4/ip_forward
for ((host = 0; host < hosts; ++host)); do
  subnet=10.$((100 + host / 256)).$((host % 256))
  ip netns add "host$host"
  ip -batch - <<< "link add port$host up type veth peer name eth0 netns host$host
    address add $subnet.254/24 dev port$host"
  ip -n "host$host" -batch - <<< "link set lo up
    link set eth0 up
    address add $subnet.1/24 dev eth0
    route add default via $subnet.254"
done

ulimit -n "$(ulimit -Hn)" # While the job starts, rank 0 has a connection to every rank.
unset KUBERNETES_SERVICE_HOST
export WORLD_SIZE=$ranks TUTTI_INIT=tcp://10.100.0.1:29500
if [[ -v LAUNCH_TIME ]]; then date +%s.%N > "$LAUNCH_TIME"; fi
pids=()
for ((rank = 0; rank < ranks; ++rank)); do
  RANK=$rank nsenter --net="/run/netns/host$((rank * hosts / ranks))" "$@" &
  pids+=($!)
done
status=0
for pid in "${pids[@]}"; do wait "$pid" || status=1; done
exit "$status"
