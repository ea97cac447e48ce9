#!/usr/bin/env bash
# Usage: run.sh PYTHON WHEEL smoke|quick|full [UNITTEST_OPTION...]
#
# Installs the wheel in a temporary folder, and tests it with the PyTorch of PYTHON. `smoke` suits any version of
# PyTorch, `quick` runs this folder's tests, and `full` adds those of slow/. `-k PATTERN` chooses among them.
# QUICKSTART is the built examples/quickstart, which is the C++ rank of a mixed job.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")

refuse() {
  echo "run.sh: $1" >&2
  echo 'Usage: run.sh PYTHON WHEEL smoke|quick|full [UNITTEST_OPTION...]' >&2
  exit 2
}

(($# >= 3)) || refuse 'it takes at least three arguments'
python=$(command -v "$1") || refuse "there is no program '$1'"
python=$(realpath --no-symlinks "$python") # A virtual environment's Python is a link.
[[ -f $2 ]] || refuse "there is no file '$2'"
QUICKSTART=$(realpath --canonicalize-missing "${QUICKSTART:-$here/../../build/examples/quickstart}")

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
wheel=$(realpath "$2")

cd "$here"
case $3 in
  smoke) tests=(smoke_test.py wheel_test.py) ;;
  quick) tests=(*_test.py) ;;
  full) tests=(*_test.py slow/*_test.py) ;;
  *) refuse "there is no mode '$3'" ;;
esac

"$python" -m pip install --quiet --no-index --no-deps --disable-pip-version-check --root-user-action=ignore \
  --target "$scratch/site" "$wheel"
export QUICKSTART WHEEL_SITE=$scratch/site PYTHONPATH=$scratch/site:$here TMPDIR=$scratch OMP_NUM_THREADS=1
../start/isolated.sh -- "$python" -m unittest "${@:4}" "${tests[@]}"
