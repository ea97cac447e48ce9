# shellcheck shell=bash
# A Slurm from the packages in SLURM_ROOT, under on_hosts.sh. Its nodes are host0 and host1. The controller and the
# commands run on host2. Its files are in the current folder.

# on_host NAME COMMAND...: runs the command there as the user `tester`, with none of the caller's variables. Slurm that
# runs as root calls setgroups(), which a user namespace forbids.
on_host() {
  # shellcheck disable=SC2016
  nsenter --net="$TEST_HOSTS/$1" unshare --uts sh -c 'hostname "$0" && exec "$@"' "$1" \
    unshare --map-user=1000 --map-group=1000 env -i "${cluster_variables[@]}" "${@:2}"
}

# slurm COMMAND...: runs one of Slurm's commands, as a user does on a login node.
slurm() {
  on_host host2 timeout --foreground --kill-after 10 120 "$@" < /dev/null
}

# eventually COMMAND...: runs the command until it succeeds, for at most a minute.
eventually() {
  local deadline=$((SECONDS + 60))
  until "$@"; do
    ((SECONDS < deadline)) || return
    sleep 0.1
  done
}

are_nodes_idle() {
  [[ $(slurm sinfo --noheader --format '%D %t' 2> /dev/null) == '2 idle' ]]
}

# The daemons run until the caller's PID namespace ends.
start_cluster() {
  local file node plugins=("$SLURM_ROOT"/usr/lib/*/slurm-wlm)
  cluster_variables=("PATH=$SLURM_ROOT/usr/bin:$PATH" "LD_LIBRARY_PATH=${plugins[0]}:${plugins[0]%/*}"
    "SLURM_CONF=$PWD/slurm.conf" "TMPDIR=$PWD")

  printf '%s\n' '127.0.0.1 localhost' '10.77.0.1 host0' '10.77.0.2 host1' '10.77.0.3 host2' > hosts
  printf '%s\n' 'root:x:0:0::/:/bin/sh' "tester:x:1000:1000::$PWD:/bin/sh" > passwd
  printf '%s\n' 'root:x:0:' 'tester:x:1000:' > group
  for file in hosts passwd group; do mount --bind "$file" "/etc/$file"; done

  mkdir state spool-host0 spool-host1
  # Nothing outside the test can reach these hosts, so Slurm needs no MUNGE.
  cat > slurm.conf << END
ClusterName=test
SlurmctldHost=host2
SlurmUser=tester
SlurmdUser=tester
AuthType=auth/none
CredType=cred/none
PluginDir=${plugins[0]}
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool-%n
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd-%n.pid
SlurmctldLogFile=$PWD/slurmctld.log
SlurmdLogFile=$PWD/slurmd-%n.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=host[0-1] CPUs=4
PartitionName=all Nodes=ALL Default=YES
END

  on_host host2 "$SLURM_ROOT/usr/sbin/slurmctld-wlm" -D &>> daemons.log &
  for node in host0 host1; do
    on_host "$node" "$SLURM_ROOT/usr/sbin/slurmd-wlm" -D -d "$SLURM_ROOT/usr/sbin/slurmstepd-wlm" &>> daemons.log &
  done
  eventually are_nodes_idle
}
