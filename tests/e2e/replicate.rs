//! What `strait replicate` takes besides its URLs.

use crate::{ENGINES, NOTES, assert_caught_up, following, source_on, world};
use strait_test_support::{Database, Engine, Process, Stack, World, ask, assert_has, assert_lacks, assert_same};

fn replicate(world: &World, target: &Database, flags: &[&str]) -> Process {
    Process::start(world.replicate_command(&[target]).args(flags), None)
}

#[track_caller]
fn level(world: &World, mut process: Process) -> Process {
    process.await_log("applying stream");
    world.wait();
    process
}

#[test]
fn rows_on_the_target_are_kept_or_replaced_as_the_user_says() {
    let world = world(NOTES);
    let copy = world.target(Engine::Postgres);
    copy.script(&format!("{NOTES} INSERT INTO notes VALUES (9, 'its own')"));
    replicate(&world, &copy, &[]).finish().expect(1, &["holds rows", "--overwrite", "--no-load"]);
    let strait = level(&world, replicate(&world, &copy, &["--no-load"]));
    world.source.run("UPDATE notes SET body = 'new' WHERE id = 2");
    world.wait();
    assert_eq!(copy.text("SELECT string_agg(body, ',' ORDER BY id) FROM notes"), "one,new,its own");
    strait.stop();

    let stale = world.target(Engine::MySql);
    stale.script(&format!("{NOTES} INSERT INTO notes VALUES (9, 'stale')"));
    let mut both = world.replicate_command(&[&copy, &stale]);
    let _strait = level(&world, Process::start(both.arg("--overwrite"), None));
    assert_same(&world.source, &stale);
    assert_eq!(copy.number("SELECT count(*) FROM notes"), 3, "a table that follows needs no first load");
}

#[test]
fn excluded_columns_stay_out_of_the_stream_and_a_mistake_is_refused() {
    let world = world(
        "CREATE TABLE people (id int PRIMARY KEY, name text, ssn text, pin text); CREATE TABLE other (id int PRIMARY KEY)",
    );
    world.source.run("INSERT INTO people VALUES (1, 'shown', 'SECRET', 'SECRET')");
    let target = world.target(Engine::Postgres);
    for (columns, status, cause) in [
        ("ssn", 2, "names no table"),
        ("people.snn*", 2, "wildcard"),
        ("people.ssn,PEOPLE.pin", 2, "in two ways"),
        ("people.snn", 2, "did you mean ssn?"),
        ("poeple.ssn", 1, "matches no table"),
    ] {
        replicate(&world, &target, &["--exclude-columns", columns]).finish().expect(status, &[cause]);
    }
    let flags = ["--exclude-columns", "people.ssn,public.people.pin"];
    replicate(&world, &target, &[flags[0], flags[1], "--tables", "other"])
        .finish()
        .expect(2, &["not among the tables"]);
    let strait = level(&world, replicate(&world, &target, &flags));
    world.source.run("INSERT INTO people VALUES (2, 'shown', 'SECRET', 'SECRET')");
    world.wait();
    assert_eq!(target.text("SELECT string_agg(people::text, ' ' ORDER BY id) FROM people"), "(1,shown) (2,shown)");
    world.source.script("ALTER TABLE people RENAME TO folk; INSERT INTO folk VALUES (3, 'shown', 'SECRET', 'SECRET')");
    strait.finish().expect(1, &["excluded column ssn may now reach the stream", "do for public.folk"]);
    replicate(&world, &target, &[]).finish().expect(2, &["no longer has public.people.ssn,public.people.pin"]);
    let _strait = level(&world, replicate(&world, &target, &[flags[0], flags[1], flags[0], "folk.ssn,folk.pin"]));
    assert_eq!(target.text("SELECT folk::text FROM folk WHERE id = 3"), "(3,shown)");
    assert_lacks(&world.run(&["dump", &world.name]).expect(0, &["shown"]).stdout, &["SECRET"]);
}

#[test]
fn a_source_with_no_tables_is_followed_from_its_first() {
    for engine in ENGINES {
        let world = source_on(engine, &Stack::shared(), "");
        let (target, _strait) = following(&world, Engine::Postgres);
        world.source.script(NOTES);
        assert_caught_up(&world, &world.name, &target);
        assert_eq!(target.number("SELECT count(*) FROM notes"), 2);
    }
}

#[test]
fn libpqs_options_hold_and_change_no_value() {
    let world = world("CREATE TABLE days (day date PRIMARY KEY); INSERT INTO days VALUES ('2024-03-05')");
    let target = world.target(Engine::Postgres);
    target.run("CREATE SCHEMA side");
    let with_options = |url: &str| {
        let options =
            "options=-c%20DateStyle%3DGerman%20--search_path%3Dside&connect_timeout=30&application_name=mover";
        format!("{url}{}{options}&keepalives=1&channel_binding=prefer", if url.contains('?') { '&' } else { '?' })
    };
    let mut command = world.command(&["replicate", &with_options(&world.source.url), &with_options(&target.url)]);
    let _strait = level(&world, Process::start(&mut command, None));
    world.source.run("INSERT INTO days VALUES ('2024-04-06')");
    assert_caught_up(&world, &world.name, &target);
    assert_eq!(target.text("SELECT schemaname FROM pg_tables WHERE tablename = 'strait_checkpoints'"), "side");
    let readers = "SELECT DISTINCT application_name FROM pg_stat_activity WHERE backend_type = 'walsender'";
    assert_eq!(world.source.text(&format!("{readers} AND datname = current_database()")), "mover");
}

#[test]
fn an_edited_file_is_run_and_kept_and_no_argument_is_passed_over() {
    let world = world(NOTES);
    let (target, strait) = following(&world, Engine::Postgres);
    strait.stop();
    let path = format!("dirprm/{}_in.prm", world.name);
    let text = || std::fs::read_to_string(world.home().join(&path)).unwrap();
    let edited = text().replace("CREATETABLES", "CREATETABLES\nIGNOREDELETES").replace('\n', "\r\n");
    world.write(&path, &edited);
    let strait = level(&world, replicate(&world, &target, &[]));
    world.source.run("DELETE FROM notes");
    world.wait();
    assert_eq!((target.number("SELECT count(*) FROM notes"), text()), (2, edited.clone()));
    strait.stop().expect(0, &["as it has been edited"]);

    let flags = ["--load-rate", "500"];
    replicate(&world, &target, &flags).finish().expect(2, &["has been edited", "add: LOADOPTIONS RATE 500"]);
    let edited = edited + "LOADOPTIONS RATE 500\n";
    world.write(&path, &edited);
    // As on a host that has got only the parameter files.
    std::fs::remove_file(world.home().join(format!("dirchk/{}_in.written", world.name))).unwrap();
    level(&world, replicate(&world, &target, &flags)).stop();
    world.run(&["drop", &world.name, "--yes"]).expect_status(0);
    assert_eq!(text(), edited);
    world.run(&["verify", &world.source.url, &target.url]).expect(1, &["2 extra"]);
    assert!(!world.home().join(format!("dirchk/{}_out.written", world.name)).exists(), "it holds a password");
}

#[test]
fn the_other_sinks_go_on_when_one_fails_and_the_last_ends_the_process() {
    let world = world(NOTES);
    let [broken, sound] = ENGINES.map(|engine| world.target(engine));
    let mut strait = world.replicated(&[&broken, &sound]);
    let page = strait.word_after("the web page is at ");
    broken.run("DELETE FROM notes WHERE id = 1");
    world.source.run("UPDATE notes SET body = 'new' WHERE id = 1");
    strait.await_log("the other targets go on");
    world.source.run("INSERT INTO notes VALUES (3, 'three')");
    assert_caught_up(&world, &format!("{}_in2", world.name), &sound);
    assert_eq!(world.status(&format!("{}_in", world.name))["state"], "failed");

    broken.run("INSERT INTO notes VALUES (1, 'one')");
    let bearer = format!("Bearer {}", world.token());
    let start = format!("{page}/api/groups/{}_in/start", world.name);
    assert_eq!(ask("POST", &start, &[("origin", &page), ("authorization", &bearer)]).status, 200);
    assert_caught_up(&world, &world.name, &broken);

    for target in [&broken, &sound] {
        target.run("DELETE FROM notes WHERE id = 2");
    }
    world.source.run("UPDATE notes SET body = 'newer' WHERE id = 2");
    assert_has(&strait.finish().expect_status(1).all, &["(id=2)"]);
}

#[test]
fn a_masked_column_still_joins_and_another_key_is_refused() {
    let world = world(
        "CREATE TABLE people (id int PRIMARY KEY, email text); INSERT INTO people VALUES (1, 'ann@example.com'), (2, NULL);
         CREATE TABLE visits (id int PRIMARY KEY, email varchar(40));",
    );
    let key = "SETENV (MASK = '0123456789abcdef')";
    let rules = |check: &str| {
        let masked = format!("COLMAP (USEDEFAULTS, email = @HMAC(email, 'MASK'{check}))");
        format!("{key}\nDDL\nTABLE S.people, {masked};\nTABLE S.visits, {masked};\nTABLE S.*;")
    };
    world.capture_file(&rules(""));
    world.run(&["capture", "ext"]).expect(2, &["add '496dc93f' as its third argument"]);
    let capture = world.capture_with(&rules(", '496dc93f'"));
    let target = world.target(Engine::Postgres);
    let sink = |key: &str| {
        world.sink_file(&target, &format!("{key}\nSOURCEDB {}\nCREATETABLES\nINITIALLOAD", world.source.url))
    };
    world.run(&["sink", &sink(&key.replace("0123", "3210"))]).expect(2, &["MASK holds another key"]);
    let group = sink(key);
    let _sink = world.sink(&group);
    world.source.run("INSERT INTO visits VALUES (7, 'ann@example.com'), (8, NULL)");
    world.wait_for(&group);
    // From Python's hmac module.
    let hash = "9f70eb4f1d9f0194d58bc08c41ce2b3b2e4e580a424a246ce2484484122343df";
    assert_eq!(target.run("SELECT email FROM people JOIN visits USING (email)"), [[Some(hash.to_owned())]]);
    world.run(&["verify", &group]).expect_status(0);
    world.source.script("ALTER TABLE people RENAME TO folk; INSERT INTO folk VALUES (3, 'bo@example.com')");
    capture.finish().expect(1, &["column email may now reach the stream"]);
    assert_lacks(&world.run(&["dump", &world.name, "--json"]).expect(0, &[hash]).stdout, &["example.com"]);
}
