# shellcheck shell=bash disable=SC2154
# The formatters and linters. Needs install.sh, build.sh and plugins.sh.

# Every file that git tracks or would track.
project_files() {
  local file
  git ls-files --cached --others --exclude-standard | while read -r file; do
    if [[ -f $file ]]; then echo "$file"; fi
  done
}

# The file that clang-tidy should be given for a source: the unit that it is compiled in, if it has one.
unit_of() {
  grep -rlF -m 1 --include='*-unity*.cpp' "/../$1>" "${2-build}" | head -n 1 | grep . || echo "$1"
}

# A header is checked through the sources that include it, or by itself when no source is given.
lint_cpp() {
  need "${test_packages[@]}" clang-format-19 clang-tidy-22
  find_plugins
  find_lightgbm
  configure build "${test_options[@]}" "${plugin_options[@]}" || return
  ninja -C build --quiet build.ninja || return # Brings compile_commands.json up to date.

  local status=0 file sources=() torch_unit=
  local tidy=(clang-tidy-22 --quiet --config-file=.clang-tidy --extra-arg=-fno-caret-diagnostics)
  tidy+=(--extra-arg=-Qunused-arguments) # The commands are g++'s.
  tidy+=(--extra-arg=-Wno-c2y-extensions) # doctest uses __COUNTER__.
  # A file that this build leaves out borrows the flags of one with a similar path.
  tidy+=("--extra-arg=-I$PWD/"{include,src,tests,build/src})
  for file; do
    if [[ $file =~ ^(src/cuda|src/backend/nccl|tests/gpu|bench/gpu|examples/gpu) ]] &&
      ! grep -q TUTTI_CUDA_FOLDER build/compile_commands.json; then
      echo "dev: only the format of $file is checked, for want of the CUDA Toolkit"
    elif [[ $file =~ ^(examples/http_service|examples/inference_service/http\.cpp|tests/asio/mixed) ]] &&
      ! grep -q TUTTI_BOOST_ASIO build/compile_commands.json; then
      echo "dev: only the format of $file is checked, for want of Boost"
    elif [[ $file =~ ^(src/plugins/|bench/ucc_peer|examples/(from_mpi|lightgbm)|tests/plugins/mpi_program) ]] &&
      [[ $file == *.cpp ]] && ! grep -qF "$(basename "$(unit_of "$file")")" build/compile_commands.json; then
      echo "dev: only the format of $file is checked, for want of its library"
    elif [[ $file == pytorch/* ]]; then
      if [[ ! -f build-wheel/compile_commands.json ]]; then
        echo "dev: only the format of $file is checked, until ./dev wheel has been run"
      else
        torch_unit=$(unit_of pytorch/csrc/ops.cpp build-wheel)
      fi
    elif [[ $file == *.cpp ]]; then
      sources+=("$(unit_of "$file")")
    fi
    if [[ $file == bench/mpi_peer.cpp ]]; then
      need libmpich-dev
      tidy+=("--extra-arg=-isystem$(pkg-config --variable=includedir mpich)")
    fi
  done
  if ((${#sources[@]} == 0)); then mapfile -t sources < <(printf '%s\n' "$@" | grep -v '^pytorch/'); fi
  clang-format-19 --dry-run --Werror "$@" || status=1
  {
    # PyTorch declares a Tensor that it never defines, which the check takes for a slip for Tutti's.
    [[ -z $torch_unit ]] || echo "-p build-wheel --checks=-bugprone-forward-declaration-namespace $torch_unit"
    ((${#sources[@]} == 0)) || printf -- '-p build %s\n' "${sources[@]}" | sort -u
  } | xargs -r -L 1 -P "$(nproc)" "${tidy[@]}" || status=1
  return "$status"
}

lint_shell() {
  need shellcheck
  shellcheck --external-sources "$@"
}

lint_python() {
  local status=0 file formatted=() typed=() ruff=ruff
  # Debian 12 has no ruff.
  if ! command -v ruff > /dev/null; then
    if ! command -v micromamba > /dev/null; then
      echo 'dev: install ruff, or micromamba so that ./dev can fetch it' >&2
      return 1
    fi
    need_conda ruff || return
    ruff=$(conda_prefix ruff)/bin/ruff
  fi
  "$ruff" check --quiet --config scripts/ruff.toml "$@" || status=1

  # The generator of the conformance cases keeps its own layout. It and the tests on PyTorch have no type annotations.
  for file; do
    [[ $file == tests/conformance/gen/* ]] && continue
    formatted+=("$file")
    [[ $file == tests/pytorch/* ]] || typed+=("$file")
  done
  if ((${#formatted[@]} > 0)); then
    "$ruff" format --quiet --diff --config scripts/ruff.toml "${formatted[@]}" || status=1
  fi
  if ((${#typed[@]} > 0)); then
    need mypy
    mypy --strict --no-error-summary --cache-dir .cache/mypy "${typed[@]}" || status=1
  fi
  return "$status"
}

# lint FILE...: gives each file to its language's tools, and fails if any of them objects.
lint() {
  local status=0 file cpp=() shell=() python=()
  for file; do
    case $file in
      *.cpp | *.hpp) cpp+=("$file") ;;
      *.py) python+=("$file") ;;
      *.sh | dev | .ci/run | scripts/gpu-check | scripts/fresh-debian) shell+=("$file") ;;
    esac
  done
  echo "dev: linting ${#shell[@]} shell, ${#python[@]} Python and ${#cpp[@]} C++ files"
  ((${#shell[@]} == 0)) || lint_shell "${shell[@]}" || status=1
  ((${#python[@]} == 0)) || lint_python "${python[@]}" || status=1
  ((${#cpp[@]} == 0)) || lint_cpp "${cpp[@]}" || status=1
  return "$status"
}
