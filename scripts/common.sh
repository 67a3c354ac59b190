# shellcheck shell=bash
# What the scripts share. Sourced, not run.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$root/target}

note() { echo "${0##*/}: $*" >&2; }
die() { note "$@" && exit 1; }
has() { command -v "$1" >/dev/null; }

# Runs a cargo command on the project, from any folder.
cargo_here() {
  has cargo || die "cargo is missing: install Rust from https://rustup.rs"
  cargo "$1" --locked --manifest-path "$root/Cargo.toml" "${@:2}"
}

# Installs dependency groups of pyproject.toml into .venv, once for each version of that file.
use_python_groups() {
  local venv=$root/.venv group
  if [[ ! -x $venv/bin/pip ]]; then
    python3 -m venv "$venv" || die "Python 3.11 or later is needed, with its venv module"
  fi
  for group; do
    cmp -s "$root/pyproject.toml" "$venv/installed-$group" && continue
    note "installing the Python packages of the group '$group' into .venv"
    "$venv/bin/python" -m pip install --quiet 'pip>=25.1' >&2
    "$venv/bin/python" -m pip install --quiet --group "$root/pyproject.toml:$group" >&2
    cp "$root/pyproject.toml" "$venv/installed-$group"
  done
  export PATH=$venv/bin:$PATH
}

# Sets NVCC to NVIDIA's compiler from PyPI.
use_packaged_nvcc() {
  has g++ || die "nvcc needs a C++ compiler: install g++"
  use_python_groups cuda
  NVCC=$(python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')/nvidia/cu13/bin/nvcc
  export NVCC
}

installed_nvcc() {
  PATH=$PATH:${CUDA_HOME:+$CUDA_HOME/bin:}/usr/local/cuda/bin command -v nvcc
}

# Whether nvcc $1 makes code for cards up to $2 that a driver for CUDA $3 loads.
nvcc_suits() {
  local release
  release=$("$1" --version | sed -n 's/.*release \([0-9]*\).*/\1/p')
  ((release >= 12 && release <= $3)) && [[ $("$1" --list-gpu-code) == *"sm_$2"* ]]
}

# Sets NVCC and RESIDUUM_CUDA_ARCHS for this machine's GPUs, unless NVCC is set. With no usable
# GPU the build has no kernels, and the server itself refuses to ignore a GPU that it cannot use.
build_for_this_machine() {
  [[ ${NVCC+set} ]] && return
  export NVCC=''
  local cards archs driver nvcc
  cards=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null) || return 0
  archs=$(tr -d . <<<"$cards" | sort -nu | awk '$1 + 0 >= 80' | paste -sd,)
  driver=$(nvidia-smi | sed -n 's/.*CUDA[A-Z ]* Version *: *\([0-9]*\).*/\1/p')
  if [[ ! $archs ]]; then
    note "the kernels need a GPU of compute capability 8.0 or later: pass --device cpu"
    return
  fi
  export RESIDUUM_CUDA_ARCHS=${RESIDUUM_CUDA_ARCHS:-$archs}
  if nvcc=$(installed_nvcc) && nvcc_suits "$nvcc" "${archs##*,}" "${driver:-13}"; then
    NVCC=$nvcc
  elif ((${driver:-13} >= 13)); then
    use_packaged_nvcc
  else
    note "the nvcc on PyPI needs driver 580 or later: update the driver, install the CUDA 12" \
      "toolkit, or pass --device cpu"
  fi
}
