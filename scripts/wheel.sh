# shellcheck shell=bash disable=SC2034,SC2154
# Builds PyTorch's backend. Needs install.sh and build.sh.

# configure_wheel PYTHON: sets up build-wheel/. PyTorch has a Gloo of its own, which would be confused with Debian's.
# Warnings are errors only if the caller sets `werror`, since a user's PyTorch may bring new ones.
configure_wheel() {
  local package packages=(patchelf python3) torch
  local build_options=("-Dwerror=${werror-false}" -Dgloo=disabled -Dnccl=disabled -Dboost=disabled)
  build_options+=(-Dmpi=disabled -Ducc=disabled -Dtests=disabled -Dexamples=disabled)
  torch=$("$1" pytorch/torch_build.py describe) || return
  for package in "${build_packages[@]}"; do
    [[ $package == libgloo-dev ]] || packages+=("$package")
  done
  need "${packages[@]}"
  # Meson would not notice that the same Python now has another PyTorch.
  [[ $(cat build-wheel/built-for 2> /dev/null) == "$torch" ]] || rm -f build-wheel/dev-options
  configure build-wheel "-Dpytorch=$1" && echo "$torch" > build-wheel/built-for
}

# build_wheel PYTHON FOLDER: prints the wheel's path, and nothing else.
build_wheel() {
  { configure_wheel "$1" && ninja -C build-wheel pytorch/libtutti_torch.so src/cli/tutti; } >&2 &&
    python3 pytorch/pack_wheel.py build-wheel "$1" "$2"
}

# test_wheel PACKAGE MODE: builds the wheel for that PyTorch of conda-forge's, and runs tests/pytorch with it. The
# quickstart must have been built.
test_wheel() {
  local python wheel werror=true
  need_conda "$1" || return
  python=$(conda_prefix "$1")/bin/python
  wheel=$(build_wheel "$python" "$PWD/build-wheel/dist") && tests/pytorch/run.sh "$python" "$wheel" "$2"
}
