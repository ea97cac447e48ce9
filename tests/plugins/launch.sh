#!/usr/bin/env bash
# Usage: launch.sh PLUGIN RANKS COMMAND...
#
# Runs a job on mpi-openmpi, mpi-mpich or any other backend, under the launcher that goes with it. Exits
# with Meson's status for a skipped test if the launcher is missing.
set -euo pipefail
plugin=$1 ranks=$2
shift 2
export TUTTI_BACKEND=${plugin%-*}
# The libraries keep to this host, and MPI's launchers to loopback.
export UCX_TLS=${UCX_TLS-self,sm} HYDRA_IFACE=lo OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_btl=self,vader

case $plugin in
  mpi-mpich) launcher=(mpiexec.mpich -n "$ranks") ;;
  mpi-openmpi) launcher=(mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none -n "$ranks") ;;
  *) launcher=("$TUTTI" run -n "$ranks" --no-bind) ;;
esac
if ! command -v "${launcher[0]}" > /dev/null; then
  echo "skipped, for want of ${launcher[0]}"
  exit 77
fi
exec "${launcher[@]}" "$@"
