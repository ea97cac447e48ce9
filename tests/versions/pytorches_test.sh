#!/usr/bin/env bash
# Runs the tests of the store and of torchrun with each PyTorch whose prefix is in OTHER_PYTORCHES, a list like PATH.
# Usage: pytorches_test.sh ISOLATED_SH STORE_TESTS START_TESTS
set -euo pipefail
status=77
IFS=: read -ra prefixes <<< "${OTHER_PYTORCHES-}"
for PYTORCH in "${prefixes[@]}"; do
  if [[ ! -x $PYTORCH/bin/torchrun ]]; then
    echo "skipped: there is no $PYTORCH/bin/torchrun"
    continue
  fi
  export PYTORCH
  "$PYTORCH/bin/python" -c 'import torch; print("PyTorch", torch.__version__)'
  "$1" -- "$2" --test-case='any version:*'
  "$1" -- "$3" --test-case=torchrun
  status=0
done
exit "$status"
