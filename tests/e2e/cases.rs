//! The scripts in `tests/cases/`: SQL of the kinds that break replicators.
//!
//! Scripts with the same source, targets and expectations share one database and one stream, so their tables and types
//! need names of their own. `STRAIT_TEST_CASES=word,word` runs only the scripts whose names hold one of the words.

use crate::{ENGINES, latest_load, source_on};
use std::sync::Arc;
use strait_test_support::{
    Database, Engine, Process, Stack, World, assert_has, assert_same_schema, eventually, root, tool,
};

const XA: &str = "mysql-xa";

/// The scripts of `tests/cases/` in which rows change and the log does not show it. All of its subfolders' may do so.
const RELOADING: &[&str] = &["pg-ddl-retype", "pg-ddl-tables", "mysql-ddl-reorder", "mysql-ddl-rewrites"];

struct Script {
    name: String,
    source: Engine,
    targets: Vec<Engine>,
    may_reload: bool,
    /// From `-- may stop, naming: WORD`. An error with that word and a remedy is then as right as equal tables.
    may_stop_naming: Option<String>,
    /// It changes the settings of its whole database.
    is_alone: bool,
    setup: String,
    changes: String,
}

impl Script {
    fn read(folder: &str, name: &str) -> Self {
        let text = std::fs::read_to_string(root().join(format!("tests/{folder}/{name}.sql"))).unwrap();
        let (head, rest) = text.split_once("-- setup\n").expect(name);
        let (setup, changes) = rest.split_once("-- changes\n").expect(name);
        let field = |label: &str| head.lines().find_map(|line| line.strip_prefix(label)).map(str::trim);
        let targets = field("-- targets:").expect(name);
        Self {
            name: name.into(),
            source: if name.starts_with("pg") { Engine::Postgres } else { Engine::MySql },
            targets: ENGINES.into_iter().filter(|one| targets.contains(&format!("{one:?}").to_lowercase())).collect(),
            may_reload: folder != "cases" || RELOADING.contains(&name),
            may_stop_naming: field("-- may stop, naming:").map(str::to_owned),
            is_alone: setup.contains("ALTER DATABASE"),
            setup: setup.into(),
            changes: changes.into(),
        }
    }

    /// The scripts of a folder in `tests/` for one kind of source, in the order of their names.
    fn all(folder: &str, source: Engine) -> Vec<Self> {
        let entries = std::fs::read_dir(root().join("tests").join(folder)).unwrap();
        let files = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<_> = files.filter_map(|file| file.strip_suffix(".sql").map(str::to_owned)).collect();
        names.sort();
        let chosen = std::env::var("STRAIT_TEST_CASES").unwrap_or_default();
        names.retain(|name| chosen.split(',').any(|word| name.contains(word)));
        names.iter().map(|name| Self::read(folder, name)).filter(|script| script.source == source).collect()
    }

    /// A stop would hide what the other scripts of its stream do.
    fn can_share_with(&self, other: &Self) -> bool {
        self.targets == other.targets
            && self.may_reload == other.may_reload
            && [self, other].iter().all(|script| script.may_stop_naming.is_none() && !script.is_alone)
    }
}

#[derive(Clone, Copy)]
struct Setting<'a> {
    source: &'a Arc<Stack>,
    targets: &'a Arc<Stack>,
    /// Strait is stopped while the changes are made, so it meets them in one batch and with a later catalog.
    lagging: bool,
    /// The source's login owns the database, and is no superuser.
    as_owner: bool,
}

/// Waits until the targets are level and compares them. Gives false if Strait has stopped instead, as `word` allows.
fn is_level(world: &World, strait: &mut Process, targets: &[Database], word: Option<&str>) -> bool {
    if let Some(word) = word {
        eventually("it has started or ended", || !strait.is_running() || strait.log().contains("applying stream"));
        let mut wait = world.start(&["wait", &world.name]);
        eventually("it is level or has stopped", || !wait.is_running() || !strait.is_running());
        if !strait.is_running() || wait.finish().status != Some(0) {
            strait.await_log("fix:");
            let log = strait.log();
            let errors = log.to_ascii_lowercase().find("error").map_or("", |start| &log[start..]);
            assert_has(errors, &[word, "fix:"]);
            return false;
        }
    } else {
        strait.await_log("applying stream");
        world.wait();
    }
    targets.iter().for_each(|target| assert_same_schema(&world.source, target));
    true
}

/// Runs scripts that can share a stream, and gives Strait's log.
fn run_together(scripts: &[&Script], setting: Setting) -> String {
    let names: Vec<_> = scripts.iter().map(|script| &script.name).collect();
    eprintln!("cases {names:?}, lagging: {}", setting.lagging);
    let first = scripts[0];
    let word = first.may_stop_naming.as_deref();
    let mut world = source_on(first.source, setting.source, "");
    if setting.as_owner {
        world.source.give_to_plain_owner();
    }
    scripts.iter().for_each(|script| world.source.script(&script.setup));
    let targets: Vec<_> = first.targets.iter().map(|engine| world.target_on(setting.targets, *engine)).collect();
    let start = || world.replicate(&targets.iter().collect::<Vec<_>>());
    let change = || scripts.iter().for_each(|script| world.source.script(&script.changes));

    let mut strait = start();
    if !is_level(&world, &mut strait, &targets, word) {
        return strait.terminate().all;
    }
    let loaded = latest_load(&targets[0]);
    if setting.lagging {
        strait.stop();
        change();
        strait = start();
    } else {
        change();
    }
    if !is_level(&world, &mut strait, &targets, word) {
        return strait.terminate().all;
    }
    // With no event trigger, a load is the only way past some DDL.
    assert!(first.may_reload || setting.as_owner || latest_load(&targets[0]) <= loaded, "the stream was not enough");
    // The comparison above shares nothing with Strait's own, so each checks the other.
    if setting.lagging && (Arc::ptr_eq(setting.source, &Stack::shared()) || first.name == XA) && !setting.as_owner {
        world.run(&["verify", &world.name]).expect_status(0);
    }
    strait.stop().all
}

/// Runs one script of `tests/cases/` by itself, and gives Strait's log.
pub fn run_script(name: &str, source: &Arc<Stack>, targets: &Arc<Stack>, lagging: bool, as_owner: bool) -> String {
    run_together(&[&Script::read("cases", &name.replace('_', "-"))], Setting { source, targets, lagging, as_owner })
}

/// Runs scripts for one kind of source, on as few streams as they can share.
fn run_all(scripts: &[Script], source: &Arc<Stack>, targets: &Arc<Stack>, lagging: bool) {
    let mut streams: Vec<Vec<&Script>> = Vec::new();
    for script in scripts {
        match streams.iter_mut().find(|stream| stream[0].can_share_with(script)) {
            Some(stream) => stream.push(script),
            None => streams.push(vec![script]),
        }
    }
    for scripts in streams {
        run_together(&scripts, Setting { source, targets, lagging, as_owner: false });
    }
}

fn run_folder(folder: &str, source: Engine, lagging: bool) {
    // A stream that another test began while an XA transaction is prepared would have its tables loaded again.
    let (apart, together): (Vec<_>, Vec<_>) =
        Script::all(folder, source).into_iter().partition(|script| script.name == XA);
    run_all(&together, &Stack::shared(), &Stack::shared(), lagging);
    if !apart.is_empty() {
        run_all(&apart, &Stack::private(&["mysql"]), &Stack::shared(), lagging);
    }
}

#[test]
fn postgres_scripts_with_capture_stopped() {
    run_folder("cases", Engine::Postgres, true);
}

#[test]
fn postgres_scripts_with_capture_keeping_up() {
    run_folder("cases", Engine::Postgres, false);
}

#[test]
fn mysql_scripts_with_capture_stopped() {
    run_folder("cases", Engine::MySql, true);
}

#[test]
fn mysql_scripts_with_capture_keeping_up() {
    run_folder("cases", Engine::MySql, false);
}

#[test]
fn wrong_postgres_with_capture_stopped() {
    run_folder("cases/wrong", Engine::Postgres, true);
}

#[test]
fn wrong_postgres_with_capture_keeping_up() {
    run_folder("cases/wrong", Engine::Postgres, false);
}

#[test]
fn wrong_mysql_with_capture_stopped() {
    run_folder("cases/wrong", Engine::MySql, true);
}

#[test]
fn wrong_mysql_with_capture_keeping_up() {
    run_folder("cases/wrong", Engine::MySql, false);
}

#[test]
fn stops_with_capture_stopped() {
    ENGINES.into_iter().for_each(|source| run_folder("cases/stops", source, true));
}

#[test]
fn stops_with_capture_keeping_up() {
    ENGINES.into_iter().for_each(|source| run_folder("cases/stops", source, false));
}

/// The scripts that depend most on a server's version, or under `tests/run --full` all of `tests/cases/`.
fn for_other_versions(source: Engine) -> Vec<Script> {
    let telling = ["-ddl-", "types", "charsets", "xa", "fk-cascade", "partitioned", "generated", "toast"];
    let is_full = std::env::var_os("STRAIT_TEST_FULL").is_some();
    let mut scripts = Script::all("cases", source);
    scripts.retain(|script| is_full || telling.iter().any(|word| script.name.contains(word)));
    scripts
}

#[test]
#[ignore = "needs conda-forge's servers; tests/run runs it where micromamba is installed"]
fn other_versions_postgres_14() {
    let stack = Stack::private_with(&["postgres", "mysql"], vec![("STRAIT_STACK_POSTGRES", tool("postgres-14/bin"))]);
    run_all(&for_other_versions(Engine::Postgres), &stack, &stack, false);
}

#[test]
#[ignore = "needs conda-forge's servers; tests/run runs it where micromamba is installed"]
fn other_versions_postgres_18_into_mysql_9() {
    let programs = vec![("STRAIT_STACK_POSTGRES", tool("postgres-18/bin")), ("STRAIT_STACK_MYSQL", tool("mysql/bin"))];
    let stack = Stack::private_with(&["postgres", "mysql"], programs);
    run_all(&for_other_versions(Engine::Postgres), &stack, &stack, false);

    let setup = "CREATE TABLE boxes (id int PRIMARY KEY, side int, area int GENERATED ALWAYS AS (side * side) VIRTUAL)";
    let world = source_on(Engine::Postgres, &stack, setup);
    let target = world.target_on(&stack, Engine::MySql);
    let _strait = world.replicated(&[&target]);
    world.source.run("INSERT INTO boxes VALUES (1, 2), (2, 3); UPDATE boxes SET side = 4 WHERE id = 1");
    crate::assert_caught_up(&world, &world.name, &target);
}

#[test]
#[ignore = "needs conda-forge's servers; tests/run runs it where micromamba is installed"]
fn other_versions_mysql_9() {
    let stack = Stack::private_with(&["postgres", "mysql"], vec![("STRAIT_STACK_MYSQL", tool("mysql/bin"))]);
    // MySQL 9.6 itself refuses the changes of that one, with error 1452.
    let mut scripts = for_other_versions(Engine::MySql);
    scripts.retain(|script| script.name != "mysql-fk-chains");
    run_all(&scripts, &stack, &stack, false);
    crate::random::run(&source_on(Engine::MySql, &stack, ""), 2);
}

#[test]
#[ignore = "needs conda-forge's servers; tests/run runs it where micromamba is installed"]
fn other_versions_mysql_8_into_mariadb() {
    let stack = Stack::private_with(&["mysql"], vec![("STRAIT_STACK_MYSQL", tool("mysql-8/bin"))]);
    run_all(&for_other_versions(Engine::MySql), &stack, &Stack::shared(), true);
}
