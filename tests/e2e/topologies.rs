//! Databases that are both sources and targets.

use crate::{PROGRAM, crash_at, source_on};
use std::process::Command;
use strait_test_support::{Engine, Process, Stack, World, assert_has, root};

fn site(engine: Engine) -> World {
    let whole_rows = if engine == Engine::Postgres { "ALTER TABLE stock REPLICA IDENTITY FULL;" } else { "" };
    let table = "CREATE TABLE stock (id int PRIMARY KEY, n int, at bigint, body varchar(20));";
    source_on(engine, &Stack::shared(), &format!("{table}{whole_rows}"))
}

fn rows(site: &World) -> String {
    site.source.text("SELECT * FROM stock ORDER BY id")
}

/// The row changes in its stream, once that has all.
fn published(site: &World) -> usize {
    site.wait_for("ext");
    site.run(&["dump", &site.name]).stdout.lines().count()
}

/// Writes the sink, and gives its name.
fn link(from: &World, to: &World, options: &str) -> String {
    from.sink_with(&to.source, &format!("MAP S.*, TARGET T.*{options};"))
}

#[test]
fn two_way_replication_with_conflicting_writes_converges_and_goes_quiet() {
    let sites = [site(Engine::Postgres), site(Engine::MySql)];
    let _captures = sites.each_ref().map(World::capture);
    let rules =
        ", COMPARECOLS (ON UPDATE ALL, ON DELETE ALL), RESOLVECONFLICT (INSERTROWEXISTS, (DEFAULT, USEMAX (at))),
        RESOLVECONFLICT (UPDATEROWEXISTS, (sums, USEDELTA, COLS (n)), (DEFAULT, USEMAX (at)))";
    let groups = [0, 1].map(|from| link(&sites[from], &sites[1 - from], rules));
    let settle = || (0..2).for_each(|from| sites[from].wait_for(&groups[from]));
    for (at, site) in sites.iter().enumerate() {
        site.source
            .run(&format!("INSERT INTO stock VALUES (0, 0, {at}, 'new'), (1, 0, {at}, 'new'), (2, 0, {at}, 'new')"));
    }
    let _sinks = [0, 1].map(|from| sites[from].sink(&groups[from]));
    let clock = std::sync::atomic::AtomicI64::new(2);
    std::thread::scope(|scope| {
        for (at, site) in sites.iter().enumerate() {
            let clock = &clock;
            let mut session = site.source.session();
            scope.spawn(move || {
                for round in 0..300 {
                    let now = clock.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
                    let id = round % 3;
                    // As with any last writer who is to win, a row's time must never go back.
                    let at_least = format!("greatest(at - at % 2 + 2, {now} * 2) + {at}");
                    session.run(&format!(
                        "UPDATE stock SET n = n + 1, at = {at_least}, body = '{at} {round}' WHERE id = {id}"
                    ));
                }
            });
        }
    });
    settle();
    assert_eq!(rows(&sites[0]), rows(&sites[1]));
    assert_eq!(sites[0].source.text("SELECT min(n), max(n) FROM stock"), "200|200");
    settle();
    for (site, group) in sites.iter().zip(&groups) {
        assert_eq!(published(site), 303, "a change came back");
        assert!(site.status(group)["tables"][0]["conflicts"].as_i64().unwrap() >= 3);
        assert!(site.status("ext")["skipped"].as_i64().unwrap() > 0);
    }
}

#[test]
fn a_change_goes_round_a_ring_of_three_once() {
    let sites = [site(Engine::Postgres), site(Engine::MySql), site(Engine::Postgres)];
    let _captures = sites.each_ref().map(|site| site.capture_with("GETREPLICATES\nGETTRUNCATES\nTABLE S.*;"));
    let groups = [0, 1, 2].map(|from| link(&sites[from], &sites[(from + 1) % 3], ""));
    for (id, site) in sites.iter().enumerate() {
        site.source.run(&format!("INSERT INTO stock VALUES ({id}, 0, 0, ''); UPDATE stock SET n = n + 1"));
    }
    let _first = sites[0].sink(&groups[0]);
    crash_at("sink-path-noted", &mut sites[1].command(&["sink", &groups[1]]));
    let _sinks = [1, 2].map(|from| sites[from].sink(&groups[from]));
    (0..9).for_each(|step| sites[step % 3].wait_for(&groups[step % 3]));
    for (site, group) in sites.iter().zip(&groups) {
        assert_eq!(rows(site), "0|1|0|\n1|1|0|\n2|1|0|");
        assert!(site.status(group)["skipped"].as_i64().unwrap() > 0);
    }
}

#[test]
fn two_paths_from_one_database_to_one_table_are_refused() {
    let [first, second, third] = [site(Engine::Postgres), site(Engine::Postgres), site(Engine::MySql)];
    let _captures = [first.capture(), second.capture_with("GETREPLICATES\nTABLE S.*;")];
    let direct = link(&first, &third, "");
    let detour = link(&second, &third, "");
    let _sinks = [first.sink(&link(&first, &second, "")), first.sink(&direct)];
    let text = std::fs::read_to_string(second.home().join(format!("dirprm/{detour}.prm"))).unwrap();
    second.write("dirprm/detour.prm", &text.replace(&detour, &format!("{detour}b")));
    let sink = second.sink("detour");
    first.source.run("INSERT INTO stock VALUES (1, 0, 0, '')");
    sink.finish().expect(1, &["[two-paths]", &direct, "IGNOREREPLICATES"]);
    first.wait_for(&direct);
    let text = std::fs::read_to_string(first.home().join(format!("dirprm/{direct}.prm"))).unwrap();
    first.write("dirprm/twin.prm", &text.replace(&direct, &format!("{direct}c")));
    first.run(&["sink", "twin"]).expect(1, &["[two-paths]", &format!("strait drop {direct}")]);
    assert_eq!(rows(&third), "1|0|0|");
}

#[test]
fn toggles_choose_between_a_sinks_writes_and_the_applications() {
    for engine in [Engine::Postgres, Engine::MySql] {
        let first = site(Engine::Postgres);
        let second = site(engine);
        let _captures = [first.capture(), second.capture_with("GETREPLICATES\nIGNOREAPPLOPS\nTABLE S.*;")];
        // It passes on both.
        let copy = second.target(Engine::Postgres);
        let mut replicate = second.replicate_command(&[&copy]);
        let mut replicate = Process::start(replicate.args(["--name", &format!("{}all", second.name)]), None);
        replicate.await_log("applying stream");
        first.source.run("INSERT INTO stock VALUES (1, 0, 0, 'replicated')");
        let _sink = first.sink(&link(&first, &second, ""));
        second.source.run("INSERT INTO stock VALUES (2, 0, 0, 'application')");
        assert_eq!((published(&second), second.status("ext")["skipped"].as_i64()), (1, Some(1)));
        assert_has(&second.run(&["dump", &second.name]).stdout, &["replicated"]);
        copy.await_true("SELECT count(*) = 2 FROM stock");
    }
}

#[test]
fn a_load_that_resumes_is_not_taken_for_the_applications_work() {
    let first = site(Engine::Postgres);
    let second = site(Engine::Postgres);
    first.source.run("INSERT INTO stock SELECT generate_series(1, 300)");
    let _captures = [first.capture(), second.capture()];
    let load = format!("SOURCEDB {}\nINITIALLOAD\nLOADOPTIONS RATE 400", first.source.url);
    let group = first.sink_file(&second.source, &load);
    crash_at("load-before-commit:2", &mut first.command(&["sink", &group]));
    first.source.run("UPDATE stock SET n = 1 WHERE id < 10");
    assert_has(&first.sink(&group).log(), &["resuming the load"]);
    assert_eq!((published(&second), rows(&second)), (0, rows(&first)));
}

#[test]
fn each_example_runs() {
    for folder in std::fs::read_dir(root().join("deploy/topologies")).unwrap().map(Result::unwrap) {
        if folder.path().is_dir() {
            let mut command = Command::new(root().join("deploy/topologies/run"));
            let example = Process::start(command.arg(folder.file_name()).env("STRAIT_PROGRAM", PROGRAM), None);
            example.finish().expect(0, &["has the rows that it should"]);
        }
    }
}
