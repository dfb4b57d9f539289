//! `strait manager`.

use crate::{NOTES, assert_caught_up, kafka_world, managed, stats, world};
use strait_test_support::{Process, assert_has, eventually, freeze};

#[test]
fn a_killed_replicat_is_restarted_until_its_retries_are_spent_and_stats_stay_exact() {
    let world = world(&format!("{NOTES} CREATE TABLE done (n serial PRIMARY KEY); CREATE SEQUENCE ids START 10;"));
    let (target, group) = managed(&world, "AUTORESTART ER *, RETRIES 2, WAITSECONDS 0, RESETMINUTES 60", "");
    let name = group.to_uppercase();
    // Each transaction has two inserts, two updates and a delete, which the sink folds into one insert.
    world.write(
        "writes.sql",
        "BEGIN; INSERT INTO notes VALUES (nextval('ids'), 'a'); UPDATE notes SET body = 'b' WHERE id = lastval();\n\
         UPDATE notes SET body = 'c' WHERE id = lastval(); DELETE FROM notes WHERE id = lastval();\n\
         INSERT INTO done DEFAULT VALUES; COMMIT;\n",
    );
    let script = world.home().join("writes.sql").display().to_string();
    let writes = world.source.pgbench(&["-n", "-R", "100", "-T", "3600", "-f", &script]);
    for victim in [&*group, "ext", &*group] {
        target.await_true(&format!(
            "SELECT count(*) > {} + 50 FROM done",
            world.source.number("SELECT count(*) FROM done")
        ));
        world.kill_managed(victim);
    }
    writes.kill();
    world.source.await_true(
        "SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'pgbench' AND datname = current_database()",
    );
    assert_caught_up(&world, &group, &target);
    let done = world.source.number("SELECT count(*) FROM done").cast_unsigned();
    assert_eq!([stats(&world, "ext", "TOTAL"), stats(&world, &group, "TOTAL")], [[2 * done, 2 * done, done]; 2]);

    world.kill_managed(&group);
    world.await_ggsci("VIEW GGSEVT", &format!("REPLICAT {name} is not restarted: its 2 retries are spent"));
    assert_has(
        &world.ggsci(&format!("INFO ALL\nVIEW REPORT {group}\nVIEW GGSEVT")),
        &[&format!("REPLICAT    ABENDED     {name}"), "was killed by signal 9", "restarted automatically (2 of 2)"],
    );

    // An operator's start renews the retries, which a lasting fault then spends.
    target.run("INSERT INTO notes VALUES (3, 'local')");
    world.source.run("INSERT INTO notes VALUES (3, 'source')");
    world.console(&format!("START {group}"));
    eventually("the retries are spent again", || world.ggsci("VIEW GGSEVT").matches("are spent").count() == 2);
    assert_has(&world.ggsci(&format!("STATUS {group}\nVIEW REPORT {group}")), &["ABENDED", "public.notes", "id=3"]);
    assert_eq!(stats(&world, &group, "TOTAL"), [2 * done, 2 * done, done]);
}

#[test]
fn groups_outlive_the_manager_and_never_run_twice() {
    let world = world(NOTES);
    let (target, group) = managed(&world, "AUTOSTART ER *\nAUTORESTART ER *, WAITSECONDS 0", "");
    let pids = || ["ext", &group].map(|name| world.pid_of(name));
    let before = pids();
    world.run(&["manager"]).expect(1, &["MGR is already running"]);
    world.kill_managed("MGR");
    world.source.run("INSERT INTO notes VALUES (3, 'three')");
    assert_caught_up(&world, &group, &target);
    assert_has(&world.ggsci("START MGR\nSTART ER *"), &["EXTRACT EXT is already running"]);
    assert!(pids() == before && before.iter().all(Option::is_some));

    // The new manager is not their parent, and still sees one die. One that was stopped stays so.
    world.ggsci(&format!("STOP {group}"));
    world.kill_managed("ext");
    world.await_ggsci("VIEW GGSEVT", "EXTRACT EXT restarted automatically");
    assert_has(&world.ggsci(&format!("STATUS {group}")), &["STOPPED"]);

    let by_hand = world.sink(&group);
    world.console(&format!("START {group}")).expect(1, &["it was started by hand"]);
    by_hand.stop();
    world.ggsci("STOP MGR!\nSTART MGR");
    assert!(pids().iter().all(Option::is_some));
}

#[test]
fn lag_stays_low_on_an_idle_source_and_rises_when_a_process_is_stuck_or_down() {
    let world = world(NOTES);
    let (_target, group) = managed(&world, "LAGCRITICALSECONDS 8\nLAGREPORTSECONDS 1", "");
    let known_lag = || world.status(&group)["lag_seconds"].as_f64();
    // A load gives no time on the source's clock. The first heartbeat after it does.
    eventually("the sink has a lag", || known_lag().is_some());
    let lag = || known_lag().unwrap();
    for stuck in ["ext", &group] {
        let pid = world.pid_of(stuck).unwrap();
        freeze(pid, true);
        eventually("the lag rises", || lag() > 9.0);
        freeze(pid, false);
        // Nothing has been written for longer than this.
        eventually("the lag falls", || lag() < 5.0);
    }
    world.kill_managed(&group);
    eventually("the lag rises", || lag() > 9.0);
    world.await_ggsci("VIEW GGSEVT", &format!("OGG-00947  Strait, MGR:  Lag for REPLICAT {}", group.to_uppercase()));
}

#[test]
fn its_kafka_flags_reach_the_groups_unseen_and_its_file_cannot_hold_them() {
    let world = kafka_world(NOTES);
    world.capture_file("TABLE S.*;");
    world.write("dirprm/MGR.prm", &format!("PORT 0\nKAFKA {}", world.kafka().0));
    world.console("START MGR").expect(2, &["MGR.prm:2", "move it to GLOBALS"]);
    world.write("dirprm/MGR.prm", "PORT 0");
    let mut console = world.console_command();
    console.env_remove("STRAIT_KAFKA").args(["--kafka", &world.kafka().0, "--kafka-option", "client.id=s3cret"]);
    Process::start(&mut console, Some("START MGR\nSTART ext\nSTATUS ext")).finish().expect(0, &["EXT: RUNNING"]);
    for name in ["mgr", "ext"] {
        let arguments = std::fs::read_to_string(format!("/proc/{}/cmdline", world.pid_of(name).unwrap())).unwrap();
        assert!(!arguments.contains("s3cret"), "{arguments}");
    }
}

#[test]
fn setenv_in_the_managers_file_reaches_its_groups() {
    let world = world(NOTES);
    world.write("dirprm/mgr.prm", &format!("PORT 0\nSETENV (SHOP = '{}')", world.source.url));
    world
        .write("dirprm/ext.prm", &format!("EXTRACT ext\nSOURCEDB ${{SHOP}}\nEXTTRAIL {}\nTABLE public.*;", world.name));
    world.ggsci("START MGR\nSTART ext");
    world.source.run("INSERT INTO notes VALUES (3, 'three')");
    world.wait_for("ext");
    world.run(&["dump", &world.name]).expect(0, &["three"]);
}
