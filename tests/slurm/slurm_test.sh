#!/usr/bin/env bash
# Usage: on_hosts.sh slurm_test.sh DEPLOYMENT_PAGE
#
# Runs the programs TUTTI and SCENARIO under a Slurm of two nodes, and the page's recipe for sbatch as it is written.
# SLURM_ROOT is a folder with Debian's packages of Slurm, which `./dev test --full` unpacks.
set -euo pipefail
# shellcheck source=tests/slurm/cluster.sh
source "$(dirname "$0")/cluster.sh"

skip() {
  echo "skipped, for want of $1"
  exit 77
}

fail() {
  echo "FAILED: $1"
  tail -n 20 -- *.log
  exit 1
}

# check_world REPORT HOST...: checks that the doctor's report has a rank on each of these hosts, in order, which Slurm
# started and which has the secret. Each must reach every other, by shared memory on its own host and otherwise by TCP.
check_world() {
  jq --exit-status --slurp '
    $ARGS.positional as $hosts | length == 1 and (.[0] |
      .problems == [] and .has_reduced and [.ranks[].findings.host_name.value] == $hosts and
      all(.ranks[]; .rank as $own |
        .findings.launcher.value == "Slurm" and .findings.secret.value == "set" and
        [.peers[].rank] == [range($hosts | length)] - [$own] and
        all(.peers[]; .wrong_bytes == 0 and
          if $hosts[.rank] == $hosts[$own] then .transport == "shared_memory" else .transport | startswith("tcp") end)))
    ' --args "${@:2}" < "$1" > /dev/null || fail "expected ranks on ${*:2}, but $1 has: $(cat "$1")"
}

# check_step 'OPTION...' HOST...: checks the doctor and the tour under srun with these options.
check_step() {
  local srun
  read -ra srun <<< "TUTTI_SECRET=secret srun $1"
  echo "srun $1"
  slurm env "${srun[@]}" ./program > step.json || fail "the doctor failed: $(cat step.json)"
  check_world step.json "${@:2}"
  slurm env "${srun[@]}" "$SCENARIO" tour > tour.txt || fail 'the tour failed'
  [[ $(grep -cx 'done on native' tour.txt) == $(($# - 1)) ]] || fail "the tour printed: $(cat tour.txt)"
}

# The plug-in for MPICH, which takes its ranks from Slurm's PMI.
check_mpi_backend() {
  [[ -e ${MPICH_PLUGIN-} ]] || return 0
  echo 'srun --mpi pmi2, on the mpi backend'
  slurm env TUTTI_BACKEND=mpi UCX_TLS=self,sysv srun -N2 --ntasks-per-node 2 --mpi pmi2 "$SCENARIO" tour > tour.txt ||
    fail "the tour failed on MPI: $(cat tour.txt)"
  [[ $(grep -cx 'done on mpi' tour.txt) == 4 ]] || fail "the tour printed: $(cat tour.txt)"
}

check_recipe() {
  echo "the manual's recipe"
  awk '/^### / { is_slurm = $2 == "Slurm" } is_slurm && /^```/ { if (fences++) exit; next } fences' "$1" > recipe.sh
  slurm sbatch --quiet --wait --output recipe.json --error recipe.log recipe.sh || fail 'the recipe failed'
  check_world recipe.json host0 host0 host0 host0 host1 host1 host1 host1
}

are_two_stores_served() {
  [[ $(ip netns exec host0 ss -Hltn 'sport >= 20000 and sport <= 28999' | wc -l) == 2 ]]
}

# check_at_once NAME COMMAND...: the command runs two-steps.sh. The last rank of each step is held until both stores are
# served, so the start-ups do overlap. The steps share a secret and differ in size, so a stray rank would fail them.
check_at_once() {
  echo "two $1 at once"
  rm -f released first.json second.json
  slurm env TUTTI_SECRET=secret "${@:2}" &
  eventually are_two_stores_served || fail 'host0 did not serve two stores at once'
  touch released
  wait $! || fail "one of the $1 failed: $(cat first.json second.json)"
  check_world first.json host0 host0 host1 host1
  check_world second.json host0 host1
}

write_programs() {
  printf '#!/usr/bin/env bash\nexec %q doctor --json --timeout 100\n' "$TUTTI" > program
  cat > held-program << 'END'
#!/bin/sh
while [ "$SLURM_PROCID" = $((SLURM_STEP_NUM_TASKS - 1)) ] && [ ! -e released ]; do sleep 0.1; done
exec ./program
END
  cat > two-steps.sh << 'END'
#!/bin/sh
srun --exact -N2 -n4 --ntasks-per-node 2 ./held-program > first.json &
srun --exact -N2 -n2 --ntasks-per-node 1 ./held-program > second.json && wait $!
END
  chmod +x program held-program two-steps.sh
}

check_all() {
  start_cluster || fail 'the nodes did not come up'
  slurm srun --version
  write_programs
  check_step '-N2 -n4' host0 host0 host0 host1 # Slurm fills the first node as far as it can.
  check_step '-N2 --ntasks-per-node 2' host0 host0 host1 host1
  check_step '-N2 -n4 --ntasks-per-node 2 --distribution cyclic' host0 host1 host0 host1
  check_step '-N2 --ntasks-per-node 2 --mpi pmi2' host0 host0 host1 host1
  check_step '-n3 --nodelist host1' host1 host1 host1
  check_mpi_backend
  check_recipe "$1"
  check_at_once 'steps of one job' sbatch --quiet --wait --exclusive -N2 --output steps.log two-steps.sh
  check_at_once jobs ./two-steps.sh
  echo passed
}

if [[ $1 != --inside ]]; then
  [[ -n ${SLURM_ROOT-} && -x $SLURM_ROOT/usr/sbin/slurmctld-wlm ]] || skip 'Slurm in SLURM_ROOT'
  hash jq openssl || skip 'jq or openssl'
  # When the first process of a PID namespace ends, so does every other, even a step that has left its daemon.
  isolate=(unshare --pid --kill-child --mount-proc)
  "${isolate[@]}" unshare --uts --map-user=1000 true || skip 'the right to make PID, UTS and nested user namespaces'
  exec "${isolate[@]}" "$0" --inside "$(realpath "$1")"
fi
cd "$(mktemp -d -p /run)" # This /run is private to on_hosts.sh, and ends with it.
# The first process ignores a signal that it has no handler for, and Bash runs a handler at once only during `wait`.
trap 'exit 1' INT TERM
check_all "$2" &
wait $!
