//! This build takes over from a released one, which `tests/run --full` builds from the repository's history.

use crate::{assert_caught_up, crash_at};
use strait_test_support::{Engine, Stack, World, tool};

fn rows(table: &str, ids: std::ops::Range<u32>) -> String {
    let rows: Vec<_> = ids.map(|id| format!("({id}, 'old')")).collect();
    format!("INSERT INTO {table} (id, body) VALUES {};", rows.join(", "))
}

fn takes_over(engine: Engine) {
    let mut world = World::new(crate::PROGRAM, Some(&Stack::shared()), &Stack::shared(), engine);
    for (table, count) in [("behind", 2), ("altered", 2), ("parked", 2), ("halved", 1000)] {
        world
            .source
            .script(&format!("CREATE TABLE {table} (id int PRIMARY KEY, body text); {}", rows(table, 0..count)));
    }
    let this_build = world.swap_program(tool("format-1/strait"));
    let target = world.target(engine);
    let capture = world.capture_with("DDL\nTABLE S.*;");
    let rules =
        format!("SOURCEDB {}\nCREATETABLES\nINITIALLOAD\nRETRYDELAY 1\nREPERROR (DEFAULT, PARK)", world.source.url);
    let group = world.sink_with(&target, &format!("{rules}\nMAP S.*, TARGET T.*;"));
    let sink = world.sink(&group);
    target.run("INSERT INTO parked VALUES (2, 'in the way')");
    world.source.script(&(rows("parked", 2..4) + &rows("behind", 2..4)));
    target.await_true("SELECT count(*) = 4 FROM behind");
    target.await_true("SELECT count(*) = 1 FROM strait_checkpoints WHERE state = 'parked'");
    sink.stop();
    crash_at("load-before-commit:4", &mut world.command(&["load", &group, "halved", "--rate", "400"]));
    assert!((2..1000).contains(&target.number("SELECT count(*) FROM halved")));
    world.source.script(&format!(
        "{} {} ALTER TABLE altered ADD stars int DEFAULT 3; UPDATE altered SET stars = 5 WHERE id = 3; {}
         UPDATE halved SET body = 'new' WHERE id IN (1, 999);",
        rows("behind", 4..50),
        rows("altered", 2..4),
        rows("behind", 50..100)
    ));
    world.wait_for("ext");
    capture.stop();

    // A load would put the source's value back.
    let mark = |body: &str| {
        for table in ["behind", "altered", "parked", "halved"] {
            target.run(&format!("UPDATE {table} SET body = '{body}' WHERE id = 0"));
        }
    };
    mark("kept");
    world.swap_program(this_build);
    let _capture = world.capture_with("DDL\nTABLE S.*;");
    let _sink = world.start(&["sink", &group]);
    target.await_true("SELECT count(*) = 100 FROM behind");
    target.await_true("SELECT count(*) = 1000 FROM halved");
    assert_eq!(target.number("SELECT count(*) FROM parked"), 3);
    target.run("DELETE FROM parked WHERE id = 2");
    world.wait_for(&group);
    for table in ["behind", "altered", "parked", "halved"] {
        assert_eq!(target.text(&format!("SELECT body FROM {table} WHERE id = 0")), "kept", "{table} was loaded again");
    }
    mark("old");
    assert_caught_up(&world, &group, &target);
}

#[test]
fn full_format_1_with_a_backlog_a_ddl_a_parked_table_and_half_a_load_on_postgres() {
    takes_over(Engine::Postgres);
}

#[test]
fn full_format_1_with_a_backlog_a_ddl_a_parked_table_and_half_a_load_on_mysql() {
    takes_over(Engine::MySql);
}
