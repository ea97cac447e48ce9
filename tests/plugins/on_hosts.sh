#!/usr/bin/env bash
# Usage: hosts/on_hosts.sh plugins/on_hosts.sh PLUGIN COMMAND...
#
# Runs a rank on each of three hosts, with the library on TCP. Under MPI, nothing tells Tutti where rank 0 is.
set -euo pipefail
# shellcheck disable=SC2016 # Each rank expands this.
UCX_TLS=self,tcp UCX_NET_DEVICES=eth0 MPIR_CVAR_NOLOCAL=1 \
  exec "$LAUNCH" "$1" 3 sh -c 'exec ip netns exec "host${RANK:-$PMI_RANK}" "$@"' sh "${@:2}"
