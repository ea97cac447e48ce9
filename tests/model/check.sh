#!/usr/bin/env bash
# check.sh quick|long: has Spin search every run of vote.pml within some bounds, and find each bug that can be planted in it.
set -euo pipefail
model=$(dirname "$(readlink -f "$0")")/vote.pml
if ! command -v spin > /dev/null; then
  echo 'skipped, for want of spin'
  exit 77
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# expect VERDICT RANKS BALLOTS DEATHS PLANTED
expect() {
  local report
  spin "-DRANKS=$2" "-DBALLOTS=$3" "-DDEATHS=$4" "-DPLANTED=$5" -a "$model"
  cc -O2 -w -DSAFETY -DCOLLAPSE -DNOREDUCE -o search pan.c
  report=$(./search -E -m100000)
  echo "$2 ranks, $3 ballots, $4 deaths, planted $5: $(grep -Eo 'errors: [0-9]+|[0-9]+ states, stored' <<< "$report" | xargs)"
  if [[ $report != *"$1"* || $report == *'too small'* ]]; then
    echo "$report"
    exit 1
  fi
}

if [[ $1 == quick ]]; then
  expect 'errors: 0' 3 2 2 0
  for bug in NO_REPEAT EARLY_DEATH DEAF_TO_DEAD; do expect 'assertion violated' 3 2 1 "$bug"; done
  expect 'assertion violated' 2 2 0 BOTH_HALVES
else
  expect 'errors: 0' 3 3 2 0
fi
