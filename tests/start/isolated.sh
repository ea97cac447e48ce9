#!/bin/sh
# isolated.sh [PROGRAM_NEEDED...] -- COMMAND...
# Runs the command with only a loopback interface where that is allowed, since launchers listen on every one.
while [ "$1" != -- ]; do
  if ! command -v "$1" > /dev/null; then
    echo "skipped: there is no $1"
    exit 77
  fi
  shift
done
shift
unset KUBERNETES_SERVICE_HOST  # In a pod, rank 0 would listen on every one too.
if unshare --map-root-user --net ip link set lo up 2> /dev/null; then
  exec unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh "$@"
fi
exec "$@"
