//! MySQL sources whose binlog is not the one that the stream was read from, or does not hold all that they apply.

use crate::binlog::{mysql, replica_of};
use crate::{NOTES, assert_caught_up, following, source_on};
use std::sync::Arc;
use strait_test_support::{Engine, Stack, World};

/// Each row is a transaction, so that GTIDs and offsets both come again.
fn insert_each(world: &World, ids: std::ops::Range<u32>) {
    world.source.run(&ids.map(|id| format!("INSERT INTO notes VALUES ({id}, 'row');")).collect::<String>());
}

fn another_history_is_not_followed(stack: &Arc<Stack>, reset: &str) {
    for is_restored in [true, false] {
        let world = source_on(Engine::MySql, stack, &format!("{reset}; {NOTES}"));
        let (target, strait) = following(&world, Engine::Postgres);
        if is_restored {
            stack.back_up("mysql");
        }
        insert_each(&world, 10..20);
        assert_caught_up(&world, &world.name, &target);
        strait.stop();
        if is_restored {
            stack.restore("mysql")
        } else {
            drop(world.source.run(reset))
        }
        insert_each(&world, 100..300);
        world.replicate(&[&target]).finish().expect(1, &["[log-lost]", "a new snapshot is needed"]);
        world.run(&["wait", &world.name]).expect(1, &["[log-lost]"]);
        assert_eq!(target.number("SELECT count(*) FROM notes"), 12);
    }
}

#[test]
fn a_restored_or_reset_mariadb_is_not_followed() {
    another_history_is_not_followed(&Stack::private(&["mysql"]), "RESET MASTER");
}

#[test]
#[ignore = "needs conda-forge's servers; tests/run runs it where micromamba is installed"]
fn other_versions_a_restored_or_reset_mysql_is_not_followed() {
    another_history_is_not_followed(&mysql("mysql"), "RESET BINARY LOGS AND GTIDS");
}

#[test]
fn a_replica_that_does_not_log_what_it_applies_is_refused_with_the_least_rights() {
    let stacks = [(); 2].map(|()| Stack::private(&["mysql"]));
    let options = stacks[1].folder().join("mysql.options");
    std::fs::write(&options, "--skip-log-slave-updates\n").unwrap();
    stacks[1].restart("down", "mysql");
    let world = source_on(Engine::MySql, &stacks[0], "");
    let replica = replica_of(&world.source, &stacks[1], true);
    let target = world.target(Engine::Postgres);
    world.source.run(NOTES);
    replica.await_true("SELECT count(*) = 2 FROM notes");
    replica.run(&format!(
        "CREATE USER reader IDENTIFIED BY 'pw'; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO reader;
         GRANT SELECT ON {}.* TO reader",
        world.name
    ));
    let arguments = ["replicate", &replica.url_as("reader", "pw"), &target.url];
    world.run(&arguments).expect(1, &["does not log what it applies", "log_slave_updates"]);
    replica.run("STOP REPLICA");
    world.run(&arguments).expect(1, &["may not ask whether it still is one", "SLAVE MONITOR"]);

    std::fs::remove_file(options).unwrap();
    stacks[1].restart("down", "mysql");
    let mut strait = world.start(&arguments);
    strait.await_log("applying stream");
    insert_each(&world, 10..12);
    target.await_true("SELECT count(*) = 4 FROM notes");
}
