# shellcheck shell=bash
# Fetches Slurm, for tests/slurm. Needs install.sh.

slurm_root=$PWD/.cache/slurm

# unpack_slurm: unpacks Debian's packages in slurm_root, unless that has been done. Installing them would start their
# services, now and at every boot.
unpack_slurm() (
  local archive state=$slurm_root/apt
  local apt=(apt-get -qq -o APT::Sandbox::User=root -o "Dir::State::lists=$state/lists" -o "Dir::Cache=$state")
  [[ -e $slurm_root/.complete ]] && return
  echo "dev: unpacking Debian's Slurm in $slurm_root"
  rm -rf "$slurm_root"
  mkdir -p "$state"/{lists,archives}/partial && cd "$state" || return
  # One unreachable source fails the update, yet the download may well succeed.
  "${apt[@]}" update || true
  "${apt[@]}" download slurmctld slurmd slurm-client slurm-wlm-basic-plugins libhwloc15 libnuma1 || return
  for archive in *.deb; do dpkg --extract "$archive" "$slurm_root" || return; done
  cd .. && rm -r "$state" && touch .complete
)

# Exports the variable that the test reads. If its folder has no Slurm, the test says that it skipped.
need_slurm() {
  if grep -qsx 'ID=debian' /etc/os-release; then
    need jq openssl
    unpack_slurm || true
  fi
  export SLURM_ROOT=${SLURM_ROOT:-$slurm_root}
}
