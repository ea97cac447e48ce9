# shellcheck shell=bash
# Installs the libraries of the optional backends. Needs install.sh.

# find_plugins: sets plugin_options to the Meson options for those that can be had, and says which are skipped.
find_plugins() {
  local wrappers=
  plugin_options=()
  if (need libopenmpi-dev openmpi-bin) 2> /dev/null; then wrappers+=,mpicc.openmpi; else skip_plugin 'Open MPI' "Debian's packages"; fi
  if (need libmpich-dev mpich) 2> /dev/null; then wrappers+=,mpicc.mpich; else skip_plugin MPICH "Debian's packages"; fi
  [[ -z $wrappers ]] || plugin_options+=(-Dmpi=enabled "-Dmpicc=${wrappers#,}")
  if command -v micromamba > /dev/null && need_conda ucc=1.8; then
    plugin_options+=(-Ducc=enabled "-Ducc_prefix=$(conda_prefix ucc=1.8)")
  else
    skip_plugin UCC 'micromamba and conda-forge'
  fi
}

skip_plugin() {
  echo "dev: the plug-in for $1 is skipped unless Meson finds that library, for want of $2"
}

# find_lightgbm: adds the option for its example to plugin_options, if it can be had.
find_lightgbm() {
  if command -v micromamba > /dev/null && need_conda liblightgbm; then
    plugin_options+=("-Dlightgbm_prefix=$(conda_prefix liblightgbm)")
  else
    echo "dev: LightGBM's example is skipped, for want of micromamba and conda-forge"
  fi
}
