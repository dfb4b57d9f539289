//! Values that MySQL would store otherwise than they were on the source.

use crate::binlog::mysql;
use crate::{assert_caught_up, source_on};
use strait_test_support::{Engine, Stack};

#[test]
fn a_set_is_never_reordered_to_fit() {
    let world = source_on(Engine::MySql, &Stack::shared(), "CREATE TABLE flags (id int PRIMARY KEY, f text)");
    let target = world.target(Engine::MySql);
    target.run("CREATE TABLE flags (id int PRIMARY KEY, f set('a', 'b'))");
    let strait = world.replicated(&[&target]);
    world.source.run("INSERT INTO flags VALUES (1, 'a,b')");
    assert_caught_up(&world, &world.name, &target);
    world.source.run("INSERT INTO flags VALUES (2, 'b,a')");
    strait.finish().expect(1, &["[value-does-not-fit]", "(id=2)", "column f"]);
}

#[test]
#[ignore = "needs conda-forge's servers; tests/run runs it where micromamba is installed"]
fn other_versions_a_value_in_json_does_not_change_between_two_mysql_servers() {
    let stack = mysql("mysql");
    let world = source_on(Engine::MySql, &stack, "CREATE TABLE docs (id int PRIMARY KEY, doc json)");
    let target = world.target_on(&stack, Engine::MySql);
    let strait = world.replicated(&[&target]);
    world.source.run("INSERT INTO docs VALUES (1, JSON_OBJECT('n', 1.5, 'big', 18446744073709551615))");
    assert_caught_up(&world, &world.name, &target);
    world.source.run("INSERT INTO docs VALUES (2, JSON_OBJECT('n', 12345678901234567890.123456789))");
    strait.finish().expect(1, &["[value-does-not-fit]", "(id=2)", "column doc"]);
}
