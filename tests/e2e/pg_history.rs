//! A PostgreSQL source that goes back in time, and keeps its identity and its timeline.

use crate::{NOTES, assert_caught_up, following, source_on};
use strait_test_support::{Engine, Stack};

#[test]
fn a_restored_copy_is_not_followed_however_far_it_has_grown() {
    let stack = Stack::private(&["postgres"]);
    let worlds = [(); 2].map(|()| source_on(Engine::Postgres, &stack, NOTES));
    let pairs = worlds.each_ref().map(|world| following(world, Engine::Postgres));
    stack.back_up("postgres");
    let mut targets = Vec::new();
    for (world, (target, strait)) in worlds.iter().zip(pairs) {
        world.source.run("INSERT INTO notes SELECT n, 'phantom' FROM generate_series(10, 19) n");
        assert_caught_up(world, &world.name, &target);
        strait.stop();
        targets.push(target);
    }
    stack.restore("postgres");

    // The first meets a log that is shorter than its stream, and the second one that has outgrown it.
    for (world, target) in worlds.iter().zip(&targets) {
        world.source.run("INSERT INTO notes SELECT n, 'other' FROM generate_series(100, 199) n");
        world.replicate(&[target]).finish().expect(1, &["[log-lost]", "a new snapshot is needed"]);
        worlds[1]
            .source
            .run("CREATE TABLE IF NOT EXISTS bulk AS SELECT generate_series(1, 100000); SELECT pg_switch_wal()");
        world.replicate(&[target]).finish().expect(1, &["[log-lost]"]);
        for command in ["wait", "verify", "check"] {
            world.run(&[command, &world.name]).expect(1, &["[log-lost]"]);
        }
        world.run(&["capture", &world.name, "--recheck-log"]).expect(1, &["[log-lost]", "another history"]);
        assert_eq!(target.number("SELECT count(*) FROM notes"), 12);
    }

    let world = &worlds[1];
    let target = &targets[1];
    world.run(&["drop", &world.name, "--yes"]).expect_status(0);
    world.source.run("DROP TABLE bulk");
    target.run("TRUNCATE notes");
    let _strait = world.replicated(&[target]);
    assert_caught_up(world, &world.name, target);
}
