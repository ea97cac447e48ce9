#!/usr/bin/env bash
# Runs safetensors_test.py with the Python of the prefix in SAFETENSORS, which `./dev test --full` sets.
set -euo pipefail
if [[ ! -x ${SAFETENSORS-}/bin/python ]]; then
  echo "skipped, for want of Python's safetensors"
  exit 77
fi
exec "$SAFETENSORS/bin/python" -B "$(dirname "$0")/safetensors_test.py"
