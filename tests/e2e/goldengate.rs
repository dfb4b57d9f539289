//! Bringing a `dirprm` folder: checks, wiring, logins and pumps.

use crate::{NOTES, assert_caught_up, kafka_world, world};
use std::os::unix::fs::PermissionsExt;
use strait_test_support::{Engine, Process, assert_has, root};

#[test]
fn the_samples_pass_an_offline_check_that_says_what_is_left_to_do() {
    let world = world("");
    for entry in std::fs::read_dir(root().join("tests/goldengate/dirprm")).unwrap() {
        let path = entry.unwrap().path();
        world.run(&["check", "--offline", path.to_str().unwrap()]).expect(0, &[".prm: ok"]);
        world.write(
            &format!("dirprm/{}", path.file_name().unwrap().display()),
            &std::fs::read_to_string(&path).unwrap(),
        );
    }
    world.write("dirprm/rows.prm", "REPLICAT rows\nTARGETDB kafka://far.invalid/rows\nOBEY dirprm/maps.prm");
    world.write("dirprm/maps.prm", "MAP a.*, TARGET a.*;");
    let report = world.run(&["check", "--offline"]).expect(
        0,
        &[
            "strait capture pumpdb12 --stream STREAM",
            "strait sink repdb2 --stream STREAM",
            "these files write: lt, rini, r1, yy",
            "strait credential add ext1 ",
        ],
    );
    let (_, differences) = report.stdout.split_once("What will behave differently from GoldenGate:").unwrap();
    assert_has(differences, &["RMTHOST has no effect", "SOURCEDEFS has no effect", "FORMAT RELEASE"]);
    assert!(!report.all.contains("example,") && !report.all.contains("maps.prm: "));
    world.write("k.prm", "REPLICAT k\nTARGETDB LIBFILE libggjava.so SET property=k.props\nMAP a.*, TARGET a.*;");
    world.write("dirprm/k.props", "gg.handlerlist=h\ngg.handler.h.type=hdfs");
    world
        .run(&["check", "--offline", "k.prm"])
        .expect(2, &["k.props:2: gg.handler.h.type is hdfs, which is not supported"]);
    world.write("f.prm", "EXTRACT e\nUSERIDALIAS a\nEXTTRAIL aa\nTABLE a.b,\n  FILTER (@STRLN(c) > 1);");
    world
        .run(&["check", "--offline", "f.prm"])
        .expect(2, &["f.prm:5", "FILTER (@STRLN(c) > 1);\n            ^", "did you mean @STRLEN?"]);
}

#[test]
fn an_online_check_weighs_tables_columns_types_and_keys_before_the_stream_exists() {
    let world = world("CREATE TABLE emp (id int PRIMARY KEY, name text, sal numeric(9, 3), code int)");
    let target = world.target(Engine::MySql);
    target.run("CREATE TABLE emp (id int, name varchar(5), sal decimal(9, 3)); CREATE TABLE strict (id int PRIMARY KEY, must int NOT NULL)");
    let source = &world.source.url;
    let stream = &world.name;
    world.write(
        "dirprm/ext.prm",
        &format!("EXTRACT ext\nSOURCEDB {source}\nEXTTRAIL {stream}\nTABLE public.emp, COLSEXCEPT (code);"),
    );
    world.write(
        "dirprm/keyed.prm",
        &format!("EXTRACT keyed\nSOURCEDB {source}\nEXTTRAIL {stream}k\nTABLE public.emp, KEYCOLS (code);"),
    );
    world.sink_with(
        &target,
        "MAP public.emp, TARGET T.emp, COLSEXCEPT (code);\nMAP public.emp, TARGET T.strict, COLMAP (USEDEFAULTS);
         MAP public.emp, TARGET T.gone, WHERE (sla > 1);\nMAP public.emp, TARGET T.emps;",
    );
    world.run(&["check"]).expect(
        2,
        &[
            "ext.prm: ok",
            "does not log the old values",
            "is varchar(5), and the source's is text",
            "lacks the key of public.emp",
            "needs a value for column must",
            "did you mean sal?",
            "[missing-table]",
        ],
    );
    assert_eq!(world.source.number("SELECT count(*) FROM pg_publication"), 0);
}

#[test]
fn an_extract_its_pumps_and_a_replicat_run_from_goldengates_files() {
    let world = kafka_world(&format!("{NOTES} CREATE TABLE private (id int PRIMARY KEY);"));
    let target = world.target(Engine::MySql);
    let stream = &world.name;
    let (login, place) = target.url.strip_prefix("mysql://").unwrap().split_once('@').unwrap();
    let (user, password) = login.split_once(':').unwrap();
    let (address, _) = place.split_once('/').unwrap();
    let (source_login, source_place) = world.source.url.split_once('@').unwrap();
    let (source_user, source_password) = source_login.rsplit_once(':').unwrap();
    world.write("GLOBALS", &format!("GGSCHEMA ggs\nCHECKPOINTTABLE {}.ggschkpt", target.name));
    world.write(
        "dirprm/EXT1.prm",
        &format!(
            "extract ext1\r\nuseridalias src domain d\r\nexttrail ./dirdat/{stream}\r\ngettruncates\r\ntable PUBLIC.*;"
        ),
    );
    let pump = |name: &str, trail: &str, rules: &str| {
        let text = format!(
            "EXTRACT {name}\nRMTHOST standby.invalid, MGRPORT 7809\nRMTTRAIL /u01/dirdat/{trail}, FORMAT RELEASE 11.1\n{rules}"
        );
        world.write(&format!("dirprm/{name}.prm"), &text);
    };
    pump("same", stream, "PASSTHRU\nTABLE public.*;");
    pump("narrow", stream, "PASSTHRU\nTABLE public.notes;");
    pump("pump1", &format!("{stream}b"), "PASSTHRU\nTABLE public.notes;");
    pump("pump2", &format!("{stream}c"), "USERIDALIAS src\nGETTRUNCATES\nTABLE public.*, WHERE (body <> 'held back');");
    let replicat = |more: &str| {
        let login = format!("targetdb {}@{address},userid {user},password {password}", target.name);
        world.write("dirprm/rep1.prm", &format!("replicat rep1\n{login}\nassumetargetdefs\nreportcount every 1 records, rate\n{more}\ngettruncates\nmap public.*,target {}.*;", target.name));
    };
    replicat("SOURCEDB USERIDALIAS src DOMAIN d\nCREATETABLES\nINITIALLOAD");

    world.run(&["capture", "ext1"]).expect(2, &["strait credential add src --domain d"]);
    let mut add =
        world.command(&["credential", "add", "src", "--domain", "d", &format!("{source_user}@{source_place}")]);
    Process::start(&mut add, Some(&format!("{source_password}\n"))).finish().expect_status(0);
    assert!(!world.run(&["credential", "list"]).expect(0, &["src"]).all.contains(source_password));
    assert_eq!(world.home().join("dircrd/credentials.json").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let mut second = world.start(&["capture", "pump2", "--stream", &format!("{stream}b")]);
    let mut crashing = world.command(&["capture", "pump1", "--stream", stream]);
    let first = Process::start(crashing.env("STRAIT_FAILPOINT", "capture-before-commit"), None);
    let mut alias = world.start(&["capture", "same", "--stream", stream]);
    let _capture = world.start(&["capture", "ext1"]);
    alias.await_log("nothing to copy");
    world.run(&["capture", "narrow", "--stream", stream]).expect(2, &["leaves out public.private", "another name"]);
    second.await_log("capturing");
    world.source.run("INSERT INTO notes VALUES (3, 'held back'), (4, 'four'); INSERT INTO private VALUES (1)");
    assert_eq!(first.finish().status, None);
    let first = world.start(&["capture", "pump1"]);
    let mut sink = world.start(&["sink", "rep1", "--stream", &format!("{stream}c")]);
    sink.await_log("applying stream");
    world
        .source
        .script("UPDATE notes SET body = 'held back' WHERE id = 1; UPDATE notes SET body = 'freed' WHERE id = 3;");
    world.wait_for("rep1");
    assert_eq!(target.text("SELECT * FROM notes ORDER BY id"), "2|two\n3|freed\n4|four");
    assert!(!world.kafka().topics(&format!("{stream}b")).iter().any(|topic| topic.contains("private")));
    sink.await_log("records processed");

    first.kill();
    world.source.script(
        "DROP TABLE private; TRUNCATE notes; INSERT INTO notes SELECT n, 'many' FROM generate_series(1, 70000) n;",
    );
    let mut crashing = world.command(&["capture", "pump1"]);
    assert_eq!(Process::start(crashing.env("STRAIT_FAILPOINT", "capture-after-commit:2"), None).finish().status, None);
    let _first = world.start(&["capture", "pump1"]);
    assert_caught_up(&world, "rep1", &target);
    world.run(&["status", "pump1", "rep1"]).expect(0, &["pump1  capture  running", &format!("stream {stream}")]);
    world.run(&["drop", "ext1", "--yes"]).expect(1, &["it is read by: pump1"]);
    alias.stop();
    world.run(&["drop", "same", "--yes"]).expect(0, &["only stands for"]);
    world.wait_for("rep1");
}

#[test]
fn a_sink_takes_over_from_another_replicator_with_no_reload() {
    let world = world(NOTES);
    let _capture = world.capture();
    let target = world.target(Engine::Postgres);
    // Capture began first, and the other replicator has applied this much.
    let history = "INSERT INTO notes VALUES (3, 'three'); DELETE FROM notes WHERE id = 1;";
    let group = world.sink_file(&target, "");
    world.source.script(history);
    target.script(&format!("{NOTES}{history}"));
    let quiet_point = world.source.text("SELECT pg_current_wal_lsn()");
    world.source.run("UPDATE notes SET body = 'after the switch'");
    let sink = world.start(&["sink", &group, "--atcsn", &quiet_point]);
    assert_caught_up(&world, &group, &target);
    sink.stop();
    assert_eq!(
        target.text("SELECT inserts, updates, deletes FROM strait_checkpoints WHERE source_table <> 0"),
        "0|2|0"
    );
}
