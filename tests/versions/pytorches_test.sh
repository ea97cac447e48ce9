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
  version=$("$PYTORCH/bin/python" -c 'import torch; print(torch.__version__)')
  echo "PyTorch $version"
  # With two agents, this torchrun closes its own rendezvous when it restarts any program.
  if [[ $version == 2.3.* ]]; then broken=('--subcase-exclude=a restart'); else broken=(); fi
  "$1" -- "$2" --test-case='any version:*'
  "$1" -- "$3" --test-case=torchrun "${broken[@]}"
  status=0
done
exit "$status"
