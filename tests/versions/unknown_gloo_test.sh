#!/usr/bin/env bash
# Configures Tutti with a stand-in for a Gloo whose private members have changed.
# Usage: unknown_gloo_test.sh SOURCE_FOLDER
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch/stand-in/gloo/transport/tcp"
cat > "$scratch/stand-in/gloo/transport/tcp/device.h" << 'END2'
#define loop_ renamed_loop_
#include_next <gloo/transport/tcp/device.h>
#undef loop_
END2
setup=(meson setup -Dtests=disabled -Dexamples=disabled "-Dcpp_args=-isystem$scratch/stand-in")

output=$("${setup[@]}" "$scratch/default" "$1")
if [[ $output != *'Library gloo found: YES'* ]]; then
  echo 'skipped: there is no Gloo'
  exit 77
fi
set -x
[[ $output == *'The gloo backend is left out: '*'version of Gloo'* ]]
[[ $(grep -c -e TUTTI_HAS_GLOO -e tutti_gloo "$scratch/default/build.ninja") == 0 ]]

output=$("${setup[@]}" -Dgloo=enabled "$scratch/insisting" "$1") && exit 1
[[ $output == *'ERROR: '*'version of Gloo'* ]]
