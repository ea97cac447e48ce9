# shellcheck shell=bash
# What it takes to build for aarch64 on another Debian. Needs install.sh.

aarch64_tools=(g++-aarch64-linux-gnu qemu-user)
aarch64_root=$PWD/.cache/aarch64

# need_aarch64_libraries: unpacks Debian's packages for arm64 in aarch64_root, unless that has been done. Apt keeps its
# lists there too, so this needs no rights, and the system gets no second architecture.
need_aarch64_libraries() (
  local archive state=$aarch64_root/apt
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=root
    -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state")
  [[ -e $aarch64_root/.complete ]] && return
  echo "dev: unpacking Debian's libraries for arm64 in $aarch64_root"
  rm -rf "$aarch64_root"
  mkdir -p "$state"/{lists,archives}/partial && touch "$state/status" && "${apt[@]}" update &&
    "${apt[@]}" install --download-only --no-install-recommends libasio-dev libfmt-dev libhwy-dev libcli11-dev \
      libgloo-dev liburing-dev libssl-dev nlohmann-json3-dev > /dev/null || return
  for archive in "$state"/archives/*.deb; do
    # The cross compiler brings its own C and C++ libraries.
    [[ ${archive##*/} =~ ^(libc6|libgcc|libstdc|linux-libc) ]] || dpkg --extract "$archive" "$aarch64_root" || return
  done
  rm -r "$state" && touch "$aarch64_root/.complete"
)
