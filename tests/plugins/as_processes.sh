#!/usr/bin/env bash
# Usage: as_processes.sh PLUGIN RANKS COMMAND...
#
# As launch.sh, for a test that otherwise gives each rank a thread. See TEST_PROCESSES in support/ranks.hpp.
set -euo pipefail
TEST_PROCESSES=$(mktemp -d)
export TEST_PROCESSES
trap 'rm -r "$TEST_PROCESSES"' EXIT
# shellcheck disable=SC2016 # Each rank expands these.
"$(dirname "$0")/launch.sh" "$1" "$2" \
  sh -c 'RANK=${RANK:-${OMPI_COMM_WORLD_RANK:-$PMI_RANK}} WORLD_SIZE=$0 exec "$@"' "$2" "${@:3}"
