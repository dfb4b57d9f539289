# shellcheck shell=bash
# What the tests need besides the local stack. Sourced by tests/run and .ci/run.

# shellcheck source=deploy/lib/install.sh
. "$(dirname "${BASH_SOURCE[0]}")/../deploy/lib/install.sh"

install_python_client() {
  local folder=$STRAIT_TOOLS/python wanted=$STRAIT_ROOT/tests/outside/requirements.txt
  ! cmp -s "$wanted" "$folder/requirements.txt" || return 0
  python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
  say "Installing Confluent's Python client, Django, and the stand-in for Oracle"
  make_stack_home
  python3 -m venv --clear "$folder"
  "$folder/bin/pip" install -q -r "$wanted"
  cp "$wanted" "$folder"
}

# The stand-in for Oracle keeps its rows in PostgreSQL, with this extension.
install_orafce() {
  local version
  version=$("$(postgres_bin)/postgres" --version | grep -o '[0-9]\+' | head -n 1)
  [ -f "/usr/share/postgresql/$version/extension/orafce.control" ] || apt_install "postgresql-$version-orafce"
}

install_apicurio() {
  local folder=$STRAIT_TOOLS/apicurio
  maven_fetch "$STRAIT_ROOT/tests/apicurio/pom.xml" "$folder"
  [ -f "$folder/registry.jar" ] || { tar -xzf "$folder"/*.tar.gz -C "$folder" && mv "$folder"/*-runner.jar "$folder/registry.jar"; }
}

# The oldest and newest PostgreSQL, and Oracle's oldest and newest MySQL. Debian has none of them.
install_other_versions() {
  [ -x "$STRAIT_TOOLS/postgres-14/bin/initdb" ] || conda_install "$STRAIT_TOOLS/postgres-14" postgresql=14 || return
  [ -x "$STRAIT_TOOLS/postgres-18/bin/initdb" ] || conda_install "$STRAIT_TOOLS/postgres-18" postgresql=18 || return
  [ -x "$STRAIT_TOOLS/mysql/bin/mysqld" ] || conda_install "$STRAIT_TOOLS/mysql" mysql-server || return
  [ -x "$STRAIT_TOOLS/mysql-8/bin/mysqld" ] || conda_install "$STRAIT_TOOLS/mysql-8" mysql-server=8.0
}

install_prometheus() {
  [ -x "$STRAIT_TOOLS/prometheus/bin/prometheus" ] || conda_install "$STRAIT_TOOLS/prometheus" prometheus
}

# compile_java JARS_FOLDER OUTPUT_FOLDER FILE
compile_java() {
  java -m jdk.compiler/com.sun.tools.javac.Main -Xlint:all,-path,-classfile -Werror -proc:none -cp "$(printf '%s:' "$1"/*.jar)" -d "$2" "$3"
}

# All that no test can do without.
install_test_tools() {
  need pgbouncer:pgbouncer mariadb-dump:mariadb-client sysbench:sysbench chromium:chromium chromedriver:chromium-driver
  install_python_client
  install_apicurio
  "$STRAIT_ROOT/deploy/stack" up
  compile_java "$STRAIT_TOOLS/kafka" "$STRAIT_TOOLS/kafka-plugins" "$STRAIT_ROOT/tests/kafka/CloudPolicy.java"
  install_orafce
}

# The commit that released format 1. It is built as a release, so that it is a benchmark's baseline too, and in a
# target folder of its own, since cargo would take its crates for this checkout's.
install_format_1() {
  local folder=$STRAIT_TOOLS/format-1
  [ ! -x "$folder/strait" ] || return 0
  say "Building the release of format 1"
  mkdir -p "$folder/source"
  git archive f2a7886 | tar -xC "$folder/source" || return
  cargo build --release --manifest-path "$folder/source/Cargo.toml" --target-dir "$folder/source/target" --locked || return
  mv "$folder/source/target/release/strait" "$folder"
  rm -r "$folder/source"
}

install_debezium() {
  local plugin folder=$STRAIT_TOOLS/debezium
  maven_fetch tests/debezium/connect.xml "$folder/connect"
  for plugin in sources sink avro; do maven_fetch "tests/debezium/$plugin.xml" "$folder/plugins/$plugin"; done
  # The worker has its own, and would take a plugin's copies for plugins.
  rm -f "$folder"/plugins/*/{connect-,kafka-clients-}*.jar
  # Hibernate finds the worker's Jackson modules, which go only with the worker's Jackson.
  rm -f "$folder"/plugins/sink/jackson-*.jar
}

# Real readers of the topics that a sink makes: Debezium's own sink, Flink, and ClickHouse's engine.
install_readers() {
  local folder=$STRAIT_TOOLS/clickhouse
  install_debezium
  maven_fetch tests/flink/pom.xml "$STRAIT_TOOLS/flink"
  compile_java "$STRAIT_TOOLS/flink" "$STRAIT_TOOLS/flink" tests/flink/Statements.java
  [ ! -f "$folder/is-installed" ] || return 0
  say "Installing ClickHouse's engine"
  python3 -m venv --clear "$folder"
  # The embedded engine of 26.12 never polls a Kafka table.
  "$folder/bin/pip" install -q chdb==4.6.0 chdb-core==26.11.1
  touch "$folder/is-installed"
}
