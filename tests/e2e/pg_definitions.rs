//! An application's migrations succeed beside Strait's publication, and the target stays right.

use crate::{NOTES, assert_caught_up, following, source_on, world};
use strait_test_support::{Engine, Stack, tool};

const REKEY: &str = "BEGIN; ALTER TABLE notes DROP CONSTRAINT notes_pkey; UPDATE notes SET id = id + 10;
    DELETE FROM notes WHERE id = 11; ALTER TABLE notes ADD PRIMARY KEY (id); COMMIT;";

#[test]
fn a_key_is_replaced_in_one_transaction_with_no_leave_to_alter_tables() {
    let world = world(NOTES);
    let target = world.target(Engine::Postgres);
    let _capture = world.capture_with("DDL\nTABLE S.*;");
    let group = world.loading_sink_file(&target);
    let _sink = world.sink(&group);
    world.source.script(REKEY);
    assert_caught_up(&world, &group, &target);
    assert_eq!(world.source.text("SELECT relreplident FROM pg_class WHERE relname = 'notes'"), "d");
}

#[test]
fn triggers_of_an_earlier_release_are_upgraded_or_check_asks_for_that() {
    let mut world = world("");
    let superuser = world.source.url.clone();
    world.source.give_to_plain_owner();
    world.source.script(NOTES);
    let owner = std::mem::replace(&mut world.source.url, superuser.clone());
    world.capture_with("DDL\nTABLE S.*;").stop();
    world.source.run(&format!(
        "CREATE OR REPLACE FUNCTION strait_{}.announce() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END'",
        world.name
    ));
    world.source.url = owner;
    world.capture_file("DDL\nTABLE S.*;");
    world.run(&["check", "ext"]).expect(0, &["from an earlier release", "once as a superuser"]);
    world.source.url = superuser;
    let _capture = world.capture_with("DDL\nTABLE S.*;");
    world.source.script(REKEY);
}

#[test]
#[ignore = "needs conda-forge's servers; tests/run runs it where micromamba is installed"]
fn other_versions_a_virtual_column_on_a_table_that_logs_whole_rows_fails_no_update() {
    let stack = Stack::private_with(&["postgres"], vec![("STRAIT_STACK_POSTGRES", tool("postgres-18/bin"))]);
    let world = source_on(Engine::Postgres, &stack, &format!("{NOTES} ALTER TABLE notes REPLICA IDENTITY FULL"));
    let (target, _strait) = following(&world, Engine::MySql);
    world.source.script(
        "BEGIN; ALTER TABLE notes ADD twice int GENERATED ALWAYS AS (id * 2) VIRTUAL; UPDATE notes SET body = 'x'; COMMIT;",
    );
    let remedy = r#"ALTER TABLE "public"."notes" REPLICA IDENTITY DEFAULT;"#;
    world.run(&["wait", &world.name]).expect(1, &["[not-covered]", remedy]);
    world.source.run(remedy);
    assert_caught_up(&world, &world.name, &target);
}
