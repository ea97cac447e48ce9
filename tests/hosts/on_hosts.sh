#!/usr/bin/env bash
# Usage: on_hosts.sh COMMAND...
#
# Runs the command beside three hosts: the network namespaces host0 to host2, which a bridge joins. Host N has the
# interface eth0, with the addresses 10.77.0.N+1 and fd77::N+1. All of it is private to the command and ends with it.
# TEST_HOSTS is the folder of the namespaces. Exits with Meson's status for a skipped test if they cannot be made.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

make_hosts() {
  mount -t tmpfs none /run &&
    ip link set lo up &&
    ip link add bridge0 type bridge &&
    ip link set bridge0 up || return
  local n
  for n in 0 1 2; do
    ip netns add "host$n" &&
      ip link add "port$n" type veth peer name eth0 netns "host$n" &&
      ip link set "port$n" master bridge0 up &&
      ip -n "host$n" address add "10.77.0.$((n + 1))/24" dev eth0 &&
      ip -n "host$n" address add "fd77::$((n + 1))/64" dev eth0 nodad &&
      ip -n "host$n" link set lo up &&
      ip -n "host$n" link set eth0 up || return
  done
}

skip() {
  echo 'skipped, for want of the right to make network namespaces'
  exit 77
}

if [[ $1 != --inside ]]; then
  isolate=(unshare --map-root-user --net --mount)
  "${isolate[@]}" true || skip
  exec "${isolate[@]}" "$0" --inside "$@"
fi
make_hosts || skip
unset KUBERNETES_SERVICE_HOST  # These hosts are not pods, even if the tests run in one.
TEST_HOSTS=/run/netns exec "${@:2}"
