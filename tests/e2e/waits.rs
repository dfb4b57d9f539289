//! What Strait says while another session holds it up, and how it notices a host that has vanished.

use crate::{ENGINES, NOTES, assert_caught_up, source_on, world};
use std::time::Duration;
use strait_test_support::{Engine, Proxy, Stack, eventually};

#[test]
fn a_sink_that_waits_on_a_lock_names_its_holder() {
    let world = world(NOTES);
    let targets = ENGINES.map(|engine| world.target(engine));
    let mut strait = world.replicated(&targets.each_ref());
    let mut holders = targets.each_ref().map(|target| {
        let mut holder = target.session();
        let id = if target.engine == Engine::Postgres { "pg_backend_pid()" } else { "connection_id()" };
        let id =
            holder.run(&format!("BEGIN; SELECT {id} FROM notes WHERE id = 1 FOR UPDATE")).remove(0).remove(0).unwrap();
        (holder, id)
    });
    world.source.run("UPDATE notes SET body = 'held up'");
    let status = || world.run(&["status"]).all;
    for (holder, id) in &mut holders {
        let naming = format!("of session {id} (user");
        strait.await_log(&naming);
        eventually("status names it", || status().contains(&naming));
        holder.run("COMMIT");
    }
    eventually("the warning has gone", || !status().contains("is waiting on"));
    targets.iter().for_each(|target| assert_caught_up(&world, &world.name, target));
}

#[test]
fn a_first_start_that_waits_on_an_open_transaction_names_its_session() {
    let stack = Stack::private(&["postgres"]);
    let world =
        source_on(Engine::Postgres, &stack, &format!("{NOTES} CREATE SCHEMA other; CREATE TABLE other.work (n int)"));
    let mut holder = world.source.session();
    let id =
        holder.run("BEGIN; INSERT INTO other.work VALUES (1) RETURNING pg_backend_pid()").remove(0).remove(0).unwrap();
    world.capture_file("TABLE S.*;");
    let mut capture = world.start(&["capture", "ext"]);
    capture.await_log(&format!("the transaction of session {id} (user"));
    holder.run("COMMIT");
    capture.await_log("capturing");
}

#[test]
fn a_target_that_vanishes_in_a_connections_first_seconds_is_noticed() {
    let world = world(NOTES);
    let _capture = world.capture();
    let mut target = world.target(Engine::Postgres);
    let proxy = Proxy::before(&target, Duration::ZERO);
    let direct = std::mem::replace(&mut target.url, proxy.url.clone());
    let group = world.loading_sink_file(&target);
    target.url = direct;
    world.sink(&group).stop();
    let mut strait = world.start(&["sink", &group]);
    strait.await_log("applying stream");
    proxy.set_round_trip(Duration::from_secs(3600));
    world.source.run("INSERT INTO notes VALUES (3, 'three')");
    strait.await_log("silent for 30 seconds");
    proxy.set_round_trip(Duration::ZERO);
    proxy.cut();
    assert_caught_up(&world, &group, &target);
}
