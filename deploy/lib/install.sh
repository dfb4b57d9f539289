# shellcheck shell=bash
# Installs what is missing. Sourced by deploy/stack, deploy/demo, tests/run and .ci/run.

STRAIT_ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
STRAIT_TOOLS=$STRAIT_ROOT/.stack/tools
RUST_MINOR_NEEDED=94

say() { printf '%s\n' "$*" >&2; }
die() { say "error: $*"; exit 1; }
have() { command -v "$1" >/dev/null 2>&1; }

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"
  elif have sudo; then sudo "$@"
  else die "this step needs root, and sudo is missing. As root, run: $*"
  fi
}

apt_install() {
  have apt-get || die "install these with your package manager, then run this again: $*"
  say "Installing $*"
  if [ -z "${APT_IS_UPDATED:-}" ]; then as_root apt-get update -qq >&2; APT_IS_UPDATED=1; fi
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# need COMMAND:PACKAGE...
need() {
  local pair missing=()
  for pair in "$@"; do have "${pair%%:*}" || missing+=("${pair#*:}"); done
  [ ${#missing[@]} = 0 ] || apt_install "${missing[@]}"
}

# As root, PostgreSQL runs as nobody, who may not be able to enter the checkout. The folder is then a link.
make_stack_home() {
  local home=$STRAIT_ROOT/.stack elsewhere
  [ ! -d "$home" ] || return 0
  rm -f "$home"
  if [ "$(id -u)" = 0 ] && ! runuser -u nobody -- test -x "$STRAIT_ROOT"; then
    elsewhere=$(mktemp -d /var/tmp/strait-stack.XXXXXX)
    chmod 755 "$elsewhere"
    ln -s "$elsewhere" "$home"
  else
    mkdir -m 755 "$home"
  fi
}

# conda_install FOLDER PACKAGE...
conda_install() {
  local folder=$1
  shift
  have micromamba || return 1
  say "Installing $* from conda-forge"
  make_stack_home
  micromamba create -q -y -p "$folder" --override-channels -c conda-forge "$@" >&2
}

rust_is_recent() {
  have cargo && have rustc && [ "$(rustc --version 2>/dev/null | cut -d. -f2)" -ge "$RUST_MINOR_NEEDED" ] 2>/dev/null
}

install_rust() {
  PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
  [ ! -x "$STRAIT_TOOLS/rust/bin/cargo" ] || PATH=$STRAIT_TOOLS/rust/bin:$PATH
  ! rust_is_recent || return 0
  if ! have rustup && conda_install "$STRAIT_TOOLS/rust" "rust>=1.$RUST_MINOR_NEEDED"; then
    PATH=$STRAIT_TOOLS/rust/bin:$PATH
  else
    if ! have rustup; then
      need curl:curl update-ca-certificates:ca-certificates
      say "Installing Rust with rustup"
      curl --proto '=https' -sSf https://sh.rustup.rs | sh -s -- -y --no-modify-path --profile minimal >&2
    fi
    PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
    rustup toolchain install --profile minimal stable >&2
    export RUSTUP_TOOLCHAIN=stable
  fi
  rust_is_recent || die "Strait needs Rust 1.$RUST_MINOR_NEEDED or later"
}

install_build_tools() {
  need gcc:build-essential g++:build-essential make:build-essential cmake:cmake pkg-config:pkg-config
  pkg-config --exists openssl zlib || apt_install libssl-dev zlib1g-dev
  install_rust
}

# maven_fetch POM FOLDER: copies the POM's jars into FOLDER, unless that POM's are there.
maven_fetch() {
  ! cmp -s "$1" "$2/pom.xml" || return 0
  need java:default-jre-headless mvn:maven
  say "Fetching the jars of $(basename "$2") with Maven"
  make_stack_home
  rm -rf "$2"
  mkdir -p "$2"
  mvn -q -B -f "$1" dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory="$2" >&2
  cp "$1" "$2/pom.xml"
}

install_kafka() {
  need java:default-jre-headless
  maven_fetch "$STRAIT_ROOT/deploy/kafka/pom.xml" "$STRAIT_TOOLS/kafka"
}

postgres_bin() {
  local initdb
  initdb=$(printf '%s\n' /usr/lib/postgresql/*/bin/initdb | sort -V | tail -n 1)
  [ -x "$initdb" ] || initdb=$(command -v initdb) || return 1
  dirname "$initdb"
}

install_postgres() {
  ! postgres_bin >/dev/null || return 0
  # Debian's package would otherwise create and start a server of its own.
  local setting=/etc/postgresql-common/createcluster.d/strait.conf
  apt_install postgresql-common
  as_root mkdir -p "$(dirname "$setting")"
  echo 'create_main_cluster = false' | as_root tee "$setting" >/dev/null
  apt_install postgresql
  as_root rm "$setting"
}

install_mariadb() {
  PATH=$PATH:/usr/sbin
  need mariadbd:mariadb-server-core mariadb:mariadb-client-core
}
