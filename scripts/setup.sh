# shellcheck shell=bash
# What the scripts share: they start in the repository's root, and install what they lack on Debian or Ubuntu.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
mkdir -p build

# Several scripts may run at once. alone NAME COMMAND...: waits for the others that use the same NAME.
alone() {
  (flock 9 && "${@:2}" 9>&-) 9>"build/.${1//\//-}.lock"
}

install_with_apt() {
  local as_root=()
  echo "Installing with apt-get: $*"
  ((EUID == 0)) || as_root=(sudo)
  # One update serves for a few minutes.
  if [[ ! $(find build -maxdepth 1 -name .apt-updated -mmin -10) ]]; then
    "${as_root[@]}" apt-get update -qq && touch build/.apt-updated
  fi
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
}

need_packages() {
  local package missing=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if command -v apt-get >/dev/null; then
    alone apt install_with_apt "${missing[@]}"
  else
    echo "This is not Debian or Ubuntu. Assuming that it has the equivalents of: ${missing[*]}"
  fi
}

install_with_pip() {
  [[ -x build/venv/bin/pip ]] || python3 -m venv build/venv
  if ! build/venv/bin/pip install --quiet --no-index "$@" &>/dev/null; then
    echo "Installing with pip into build/venv: $*"
    build/venv/bin/pip install --quiet --disable-pip-version-check "$@"
  fi
}

# Python tools go into build/venv, never into the system's Python.
need_python_packages() {
  need_packages python3-venv python3-dev
  alone pip install_with_pip "$@"
}

# With INSTALL_ONLY=1 a script ends here, having installed what it needs.
end_of_installing() {
  [[ ! ${INSTALL_ONLY-} ]] || exit 0
}

# need_conda_package FOLDER SPECIFICATION...: installs from conda-forge into build/FOLDER.
need_conda_package() {
  echo "Installing with micromamba into build/$1: ${*:2}"
  micromamba create --quiet --yes --prefix "$PWD/build/$1" --override-channels --channel conda-forge "${@:2}"
}

# need_arm64_libraries FOLDER PACKAGE...: unpacks Debian's static libraries for arm64 there.
need_arm64_libraries() {
  local folder=$PWD/$1 package
  [[ ! -f $folder/complete ]] || return 0
  echo "Unpacking for arm64 into $1: ${*:2}"
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::State=$folder/apt"
    -o "Dir::Cache=$folder/apt" -o Dir::State::status=/dev/null -o APT::Sandbox::User= -o Acquire::Languages=none)
  mkdir -p "$folder/apt/lists/partial"
  "${apt[@]}" update
  (cd "$folder" && "${apt[@]}" download "${@:2}")
  for package in "$folder"/*.deb; do dpkg-deb --extract "$package" "$folder"; done
  rm -r "$folder"/{apt,*.deb}
  find "$folder" -name '*.so' -delete
  touch "$folder/complete"
}

# configure FOLDER [CMAKE OPTION...]. A folder that was configured by hand keeps its generator.
configure() {
  local generator=()
  need_packages build-essential cmake ninja-build pkg-config llvm-19-dev liblua5.4-dev lua5.4 libdlpack-dev check \
    zlib1g-dev
  [[ -f $1/CMakeCache.txt ]] || generator=(-G Ninja)
  alone "$1" cmake --log-level=WARNING "${generator[@]}" -B "$@"
}

# What tests/promises calls, and some fills: enough for a quick look at another LLVM or another processor.
# shellcheck disable=SC2034
core_definitions='top_k;ranks;multinomial;sample;probabilities;random_sample;speculative_verify;discrete;continuous'

# build FOLDER [CMAKE --build OPTION...]
build() {
  alone "$1" cmake --build "$@" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
}
