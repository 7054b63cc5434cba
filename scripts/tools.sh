# shellcheck shell=bash
# Finds and installs the programs that the build, the tests and the benchmark need. Sourced, not run.
#
# Programs come from Debian where apt can be used (as root, or with passwordless sudo), and otherwise
# from conda-forge into $DROVER_TOOLS, which needs no rights.

export DROVER_TOOLS=${DROVER_TOOLS:-$HOME/.cache/drover-tools}

find_tools() {
  local bin
  for bin in /usr/lib/postgresql/*/bin /usr/sbin "$DROVER_TOOLS"/*/bin; do
    [[ ! -d $bin || :$PATH: == *:$bin:* ]] || PATH=$PATH:$bin
  done
}

has() { command -v "$1" >/dev/null; }

as_root() { if ((EUID == 0)); then "$@"; else sudo -n "$@"; fi; }

can_use_apt() { has apt-get && as_root true 2>/dev/null; }

# from_debian PACKAGE...
from_debian() {
  local package missing=()
  for package; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  can_use_apt || { echo "Ask an administrator to install: ${missing[*]}" >&2; return 1; }
  echo "Installing ${missing[*]}" >&2
  [[ ${apt_updated:-} ]] || { as_root apt-get update -qq; apt_updated=1; }
  # Debian starts a server when it installs it, unless this file says no.
  local policy=/usr/sbin/policy-rc.d ours='' status=0
  [[ -e $policy ]] || { printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin $policy; ours=1; }
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null || status=$?
  [[ ! $ours ]] || as_root rm $policy
  find_tools
  return $status
}

# from_conda FOLDER PACKAGE...
from_conda() {
  local prefix=$DROVER_TOOLS/$1 installer
  shift
  [[ $(cat "$prefix/.installed" 2>/dev/null) != "$*" ]] || return 0
  installer=$(type -P micromamba mamba conda | head -n 1) || true
  [[ $installer ]] || { echo "Install micromamba, which is needed to get $* from conda-forge" >&2; return 1; }
  echo "Installing $*" >&2
  rm -rf "$prefix"
  "$installer" create -y -q -p "$prefix" -c conda-forge --override-channels "$@" >/dev/null
  echo "$*" >"$prefix/.installed"
  find_tools
}

# from_pypi FOLDER PIP_ARGUMENT...: a virtual environment of its own.
from_pypi() {
  local prefix=$DROVER_TOOLS/$1
  shift
  [[ $(cat "$prefix/.installed" 2>/dev/null) != "$*" ]] || return 0
  echo "Installing $*" >&2
  python3 -c 'import ensurepip' 2>/dev/null || from_debian python3-venv
  python3 -m venv --clear "$prefix"
  "$prefix/bin/pip" install -q --no-compile "$@"
  echo "$*" >"$prefix/.installed"
  find_tools
}

# from_npm FOLDER PACKAGE...: their programs are in $DROVER_TOOLS/FOLDER/node_modules/.bin.
from_npm() {
  local prefix=$DROVER_TOOLS/$1
  shift
  has npm || need npm "nodejs npm" nodejs
  [[ $(cat "$prefix/.installed" 2>/dev/null) != "$*" ]] || return 0
  echo "Installing $*" >&2
  rm -rf "$prefix"
  npm install --prefix "$prefix" --silent --ignore-scripts --no-audit --no-fund --no-package-lock "$@"
  echo "$*" >"$prefix/.installed"
}

# need PROGRAM "DEBIAN PACKAGES" CONDA_PACKAGE
need() {
  if has "$1"; then return; fi
  # shellcheck disable=SC2086 # a list of packages
  if can_use_apt; then from_debian $2; else from_conda "$1" "$3"; fi
}

need_to_build() {
  need protoc "protobuf-compiler libprotobuf-dev" libprotobuf
}

need_postgres() {
  need initdb postgresql postgresql=15
}

find_tools
