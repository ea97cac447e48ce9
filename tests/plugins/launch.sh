#!/usr/bin/env bash
# Usage: launch.sh PLUGIN RANKS COMMAND...
#
# Runs a job on the backend of a plug-in (mpi-openmpi, mpi-mpich or ucc), under the launcher that goes with it. Exits
# with Meson's status for a skipped test if the launcher is missing.
set -euo pipefail
plugin=$1 ranks=$2
shift 2
export TUTTI_BACKEND=${TUTTI_BACKEND-${plugin%-*}}

case $plugin in
  ucc) launcher=("$TUTTI" run -n "$ranks" --no-bind) ;;
  mpi-mpich) launcher=(mpiexec.mpich -n "$ranks") ;;
  *) launcher=(mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none -n "$ranks") ;;
esac
if ! command -v "${launcher[0]}" > /dev/null; then
  echo "skipped, for want of ${launcher[0]}"
  exit 77
fi
exec "${launcher[@]}" "$@"
