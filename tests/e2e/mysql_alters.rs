//! Random ALTERs, through a real server and through capture's model of them.
//!
//! Capture compares its model with the catalog whenever it is level, and reloads a table that differs. That keeps the
//! target right, and here it is the judge: a statement must be modelled exactly, or be known to need a load.

use crate::binlog::mysql;
use crate::{assert_caught_up, following, source_on};
use fastrand::Rng;
use std::sync::Arc;
use strait_test_support::{Engine, Stack, assert_lacks};

const TABLES: usize = 16;
const ROUNDS: usize = 14;

fn clause(random: &mut Rng, table: usize) -> String {
    let mut pick = |words: &[&str]| (*random.choice(words).unwrap()).to_owned();
    let column = pick(&["a", "b", "c", "d"]);
    let other = pick(&["a", "b", "c", "d"]);
    // These are the names that the server gives to keys that have none.
    let key = pick(&["a", "a_2", "b", "b_2", "c", "k"]);
    let new_key = pick(&["a", "a_2", "b", "k"]);
    let foreign = pick(&[&format!("t{table}_ibfk_1"), &format!("t{table}_ibfk_2"), &format!("f{table}")]);
    let if_exists = pick(&["", "IF EXISTS"]);
    let if_not = pick(&["", "IF NOT EXISTS"]);
    let unique = pick(&["", "UNIQUE"]);
    let action = pick(&["", "ON DELETE CASCADE", "ON DELETE SET NULL"]);
    let storage = pick(&["VIRTUAL", "STORED"]);
    pick(&[
        &format!("ADD {unique} KEY ({column})"),
        &format!("ADD {unique} KEY ({column}, {other})"),
        &format!("ADD {unique} KEY {if_not} {key} ({column})"),
        &format!("ADD CONSTRAINT {key} UNIQUE ({column})"),
        &format!("DROP KEY {if_exists} {key}"),
        &format!("RENAME KEY {key} TO {new_key}"),
        &format!("ADD FOREIGN KEY ({column}) REFERENCES owners (id) {action}"),
        &format!("ADD CONSTRAINT f{table} FOREIGN KEY ({column}) REFERENCES owners (id) {action}"),
        &format!("DROP FOREIGN KEY {if_exists} {foreign}"),
        &format!("DROP CONSTRAINT {if_exists} {key}"),
        &format!("ADD COLUMN {if_not} {column} int {unique}"),
        &format!("ADD COLUMN {if_not} {column} int AS (id + 1) {storage}"),
        &format!("DROP COLUMN {if_exists} {column}"),
        &format!("RENAME COLUMN {column} TO {other}"),
        &format!("MODIFY {if_exists} {column} int NOT NULL"),
        &format!("CHANGE {if_exists} {column} {other} int {unique} FIRST"),
        "PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (3), PARTITION p1 VALUES LESS THAN MAXVALUE)",
        "REORGANIZE PARTITION p0 INTO (PARTITION p2 VALUES LESS THAN (2), PARTITION p0 VALUES LESS THAN (3))",
        "TRUNCATE PARTITION p0",
        "REMOVE PARTITIONING",
    ])
}

fn run(stack: &Arc<Stack>) {
    let seed = std::env::var("STRAIT_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let create = |table| {
        format!(
            "CREATE TABLE t{table} (id int PRIMARY KEY, a int, b int, c int);
             INSERT INTO t{table} VALUES (1, 1, 2, 3), (2, 2, 3, 4), (3, 3, 4, 5), (4, 4, 5, 1);"
        )
    };
    let owners = "CREATE TABLE owners (id int PRIMARY KEY); INSERT INTO owners VALUES (1), (2), (3), (4), (5);";
    let world = source_on(Engine::MySql, stack, &format!("{owners}{}", (0..TABLES).map(create).collect::<String>()));
    let (target, strait) = following(&world, Engine::Postgres);
    let mut random = Rng::with_seed(seed);
    let mut session = world.source.session();
    for _ in 0..ROUNDS {
        for table in 0..TABLES {
            // Most of what is drawn is refused by the server.
            let sql = std::iter::repeat_with(|| {
                let clauses: Vec<_> = (0..random.usize(1..3)).map(|_| clause(&mut random, table)).collect();
                format!("ALTER TABLE t{table} {}", clauses.join(", "))
            });
            eprintln!("{};", sql.take(1000).find(|sql| session.try_rows(sql).is_ok()).unwrap());
        }
        world.wait();
        assert_lacks(&strait.log(), &["its definition changed in a way that the log does not show"]);
    }
    world.source.run("SET foreign_key_checks = 1; DELETE IGNORE FROM owners WHERE id = 4");
    assert_caught_up(&world, &world.name, &target);
}

#[test]
fn the_model_of_a_table_follows_mariadb() {
    run(&Stack::shared());
}

#[test]
#[ignore = "needs conda-forge's servers; tests/run runs it where micromamba is installed"]
fn other_versions_the_model_of_a_table_follows_mysql() {
    run(&mysql("mysql"));
}

#[test]
fn a_change_that_is_not_logged_is_found_in_the_catalog() {
    let setup = "CREATE TABLE owners (id int PRIMARY KEY); CREATE TABLE pets (id int PRIMARY KEY, owner int);
                 INSERT INTO owners VALUES (1), (2); INSERT INTO pets VALUES (1, 1), (2, 2)";
    let world = source_on(Engine::MySql, &Stack::shared(), setup);
    let (target, mut strait) = following(&world, Engine::Postgres);
    world.source.run(
        "SET sql_log_bin = 0; ALTER TABLE pets ADD FOREIGN KEY (owner) REFERENCES owners (id) ON DELETE CASCADE;
         SET sql_log_bin = 1; DELETE FROM owners WHERE id = 1",
    );
    strait.await_log("its definition changed in a way that the log does not show");
    assert_caught_up(&world, &world.name, &target);
}
