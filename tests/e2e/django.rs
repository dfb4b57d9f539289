//! A Django project with its contrib apps is migrated under writes, and falls back. `tests/django/` has the project.

use crate::cutover::cutover;
use crate::source_on;
use strait_test_support::{Database, Engine, Process, Stack, root, tool};

fn start(database: &Database, arguments: &[&str]) -> Process {
    let mut python = std::process::Command::new(tool("python/bin/python"));
    python.arg("-B").arg(root().join("tests/django/manage.py")).args(arguments).env("DATABASE_URL", &database.url);
    Process::start(&mut python, None)
}

#[track_caller]
fn manage(database: &Database, arguments: &[&str]) -> String {
    start(database, arguments).finish().expect_status(0).stdout
}

fn migrate_from(engine: Engine) {
    let world = source_on(engine, &Stack::shared(), "");
    let old = &world.source;
    let new = world.target(Engine::Postgres);
    manage(old, &["set-up"]);
    let mut application = start(old, &["work"]);
    application.await_log("working");
    // Django keeps UTC in MySQL's DATETIME.
    let types = (engine == Engine::MySql).then_some("--type=datetime=timestamptz");
    let mut forward = Process::start(world.replicate_command(&[&new]).args(types), None);
    forward.await_log("applying stream");
    cutover(&world, &["--prepare", "--yes"]).expect_status(0);
    application.stop();
    let answers = manage(old, &["answer"]);
    cutover(&world, &["--reverse", "--yes"]).expect(0, &["Start the application"]);
    assert_eq!(manage(&new, &["answer"]), answers);
    forward.stop();
    world.run(&["drop", &world.name, "--yes"]).expect_status(0);

    let back = format!("{}_back", world.name);
    let _back = world.start(&["replicate", &new.url, &old.url, "--name", &back]);
    manage(&new, &["migrate", "shop", "0002"]);
    manage(&new, &["migrate", "shop", "0001"]);
    let mut application = start(&new, &["work"]);
    application.await_log("working");
    application.stop();
    let later = manage(&new, &["answer"]);
    assert_ne!(later, answers);
    let mut falling_back = world.command(&["cutover", &back, "--yes"]);
    Process::start(falling_back.env("PATH", std::env::var_os("PATH").unwrap()), None).finish().expect_status(0);
    assert_eq!(manage(old, &["answer"]), later);
    let mut application = start(old, &["work"]);
    application.await_log("working");
    application.stop();
}

#[test]
fn from_postgres() {
    migrate_from(Engine::Postgres);
}

#[test]
fn from_mariadb() {
    migrate_from(Engine::MySql);
}
