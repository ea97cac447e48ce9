#!/usr/bin/env bash
# What a user reads when a test on the kit fails. Usage: reports_test.sh KIT_TESTS
set -euo pipefail
program=$1

# prints CASE TEXT...: that case fails with one error, and prints each text.
prints() {
  local output text status=0
  output=$("$program" --no-skip --no-colors --test-suite=failing "--test-case=$1") || status=$?
  for text in "${@:2}"; do
    [[ $status == 1 && $output == *"$text"* && $(grep -c 'ERROR:' <<< "$output") == 1 ]] && continue
    echo "expected one error and '$text', but got status $status and: $output" >&2
    return 1
  done
}

prints check 'CHECK( world.rank() != 2 )' 'logged: on rank 2 of 4; round := 7'
prints require 'REQUIRE( world.rank() != 1 )' 'logged: on rank 1 of 3'
prints shape 'values: CHECK( [3, 2] == [2, 3] )'
prints dtype 'values: CHECK( i64 == f32 )' 'logged: cuda:1 max barrier [Shard(1), Replicate] Partial(sum) 1.5'
prints deadlock 'deadlock: ' 'rank 0 is waiting in recv' 'rank 1 is waiting in recv' 'failing_test.cpp:'
