//! `strait console`.

use crate::{NOTES, PROGRAM, assert_caught_up, managed, source_on, stats, world};
use strait_test_support::{Engine, Process, Stack, assert_has, eventually};

const SHOP: &str = "CREATE TABLE tcustmer (cust_code varchar(4) PRIMARY KEY, name varchar(30), city varchar(20));
    CREATE TABLE tcustord (cust_code varchar(4), order_id int, price decimal(8,2), PRIMARY KEY (cust_code, order_id));";

/// The exercise that GoldenGate's courses begin with.
fn first_exercise(engine: Engine) {
    let world = source_on(engine, &Stack::shared(), SHOP);
    let target = world.target(engine);
    target.script(SHOP);
    world.source.script(
        "INSERT INTO tcustmer VALUES ('WILL', 'BG Software', 'Seattle'), ('JANE', 'Rocky Flyer', 'Denver');
         INSERT INTO tcustord VALUES ('WILL', 100, 17520), ('JANE', 256, 133300);",
    );
    // Streams are named after trails and loads, and the tests share a Kafka.
    let trail = format!("./dirdat/{}", world.name);
    let rini = format!("{}i", world.name);
    let shop = world.source.schema();
    let copy = target.schema();
    let from = &world.source.url;
    let to = &target.url;
    let map = format!("ASSUMETARGETDEFS\nMAP {shop}.*, TARGET {copy}.*;");
    let files = [
        ("mgr.prm".into(), "PORT 0".into()),
        (
            "eora.prm".into(),
            format!(
                "EXTRACT eora\nSOURCEDB {from}\nRMTHOST localhost, MGRPORT 7809\nRMTTRAIL {trail}\nTABLE {shop}.*;"
            ),
        ),
        (
            "eini.prm".into(),
            format!(
                "EXTRACT eini\nSOURCEDB {from}\nRMTHOST localhost, MGRPORT 7809\nRMTTASK REPLICAT, GROUP {rini}\nTABLE {shop}.tcustmer;\nTABLE {shop}.tcustord;"
            ),
        ),
        (format!("{rini}.prm"), format!("REPLICAT {rini}\nTARGETDB {to}\n{map}")),
        ("GLOBALS".into(), format!("CHECKPOINTTABLE {copy}.ggschkpt")),
        (
            "rora.prm".into(),
            format!("REPLICAT rora\nTARGETDB {to}\nHANDLECOLLISIONS\nDISCARDFILE ./dirrpt/rora.dsc, PURGE\n{map}"),
        ),
    ];
    files.iter().for_each(|(name, text)| std::fs::write(world.home().join(format!("typed-{name}")), text).unwrap());
    std::fs::write(world.home().join("editor"), "cat \"typed-$(basename \"$1\")\" >\"$1\"").unwrap();
    let script = format!(
        "CREATE SUBDIRS
         EDIT PARAMS MGR
         START MGR
         INFO MGR
         DBLOGIN SOURCEDB {from}
         ADD TRANDATA {shop}.tcustmer
         ADD TRANDATA {shop}.tcustord
         INFO TRANDATA {shop}.tcust*

         ADD EXTRACT eora, TRANLOG, BEGIN NOW, THREADS 1
         EDIT PARAM eora
         ADD RMTTRAIL {trail}, EXTRACT eora, MEGABYTES 5
         INFO RMTTRAIL *
         START EXTRACT eora
         INFO EXTRACT eora, DETAIL

         ADD EXTRACT eini, SOURCEISTABLE
         EDIT PARAMS eini
         ADD REPLICAT {rini}, SPECIALRUN
         EDIT PARAMS {rini}
         INFO EXTRACT *, TASKS
         START EXTRACT eini
         VIEW REPORT {rini}

         EDIT PARAMS ./GLOBALS
         DBLOGIN SOURCEDB {to}
         ADD CHECKPOINTTABLE
         ADD REPLICAT rora, EXTTRAIL {trail}
         EDIT PARAM rora
         START REPLICAT rora
         INFO ALL"
    );
    let first = Process::start(world.console_command().env("EDITOR", "sh editor"), Some(&script)).finish();
    let first = first.expect(
        0,
        &[
            "Manager is running (IP port 127.0.0.1.",
            &format!("Logging of supplemental redo log data is enabled for table {shop}.tcustord."),
            &format!("Extract Trail: {trail}"),
            "Task                 SOURCEISTABLE",
            "Total loaded rows",
            &format!("Checkpoint table {copy}.strait_checkpoints exists."),
            "Program     Status      Group       Lag at Chkpt  Time Since Chkpt\n\nMANAGER     RUNNING\n\
             EXTRACT     RUNNING     EORA        00:0",
            "\nREPLICAT    RUNNING     RORA        00:0",
        ],
    );
    assert_caught_up(&world, "rora", &target);

    world.source.script(
        "INSERT INTO tcustmer VALUES ('DAVE', 'Planes', 'Tallahassee'), ('BILL', 'Used Cars', 'Denver');
         INSERT INTO tcustord VALUES ('BILL', 765, 15000); UPDATE tcustord SET price = 14000 WHERE order_id = 765;
         DELETE FROM tcustord WHERE cust_code = 'JANE';",
    );
    assert_caught_up(&world, "rora", &target);
    let second = world.console(
        "SEND EXTRACT eora, REPORT\nVIEW REPORT eora\nSTATS rora\nSEND REPLICAT rora, NOHANDLECOLLISIONS\nVIEW GGSEVT\nSTOP ER *\nINFO ALL",
    );
    let second = second.expect(
        0,
        &[
            &format!("Extracting from {shop}.tcustmer"),
            &format!("Replicating from {shop}.tcustord to {copy}.tcustord:"),
            "*** Hourly statistics since ",
            "OGG-00996  Strait, RORA:  REPLICAT RORA started.",
            "EXTRACT     STOPPED     EORA",
            "REPLICAT    STOPPED     RORA",
        ],
    );
    assert_eq!([stats(&world, "eora", "TOTAL"), stats(&world, "rora", "TOTAL")], [[3, 1, 1]; 2]);
    let password = format!(":{}@", world.source.login()[1]);
    assert!(!(first.all + &second.all + &world.ggsci("VIEW PARAMS eora")).contains(&password));
    assert_has(&world.ggsci("DELETE ER *!\nUNREGISTER EXTRACT eora DATABASE!\nSTOP MGR!"), &["Manager stopped."]);
}

#[test]
fn the_first_exercise_runs_from_a_script_on_postgres() {
    first_exercise(Engine::Postgres);
}

#[test]
fn the_first_exercise_runs_from_a_script_on_mysql() {
    first_exercise(Engine::MySql);
}

#[test]
fn a_replicat_is_steered_past_conflicts() {
    let world = world(NOTES);
    let (target, group) = managed(&world, "", "");
    let collide = |id: i32| {
        target.run(&format!("INSERT INTO notes VALUES ({id}, 'local')"));
        world.source.run(&format!("INSERT INTO notes VALUES ({id}, 'source')"));
    };
    world.ggsci(&format!("SEND {group}, HANDLECOLLISIONS"));
    collide(3);
    assert_caught_up(&world, &group, &target);
    world.ggsci(&format!("STATS {group}, RESET\nSEND {group}, NOHANDLECOLLISIONS"));
    collide(4);
    world.await_ggsci(&format!("STATUS {group}"), "ABENDED");
    world.console(&format!("VIEW REPORT {group}")).expect(0, &["id=4", "PROCESS ABENDING"]);

    world.source.run("INSERT INTO notes VALUES (5, 'source')");
    world.ggsci(&format!("START REPLICAT {group} SKIPTRANSACTION"));
    world.wait_for(&group);
    assert_eq!(target.text("SELECT id, body FROM notes WHERE id > 3 ORDER BY id"), "4|local\n5|source");
    assert_eq!(stats(&world, &group, "LATEST"), [1, 0, 0]);

    world.ggsci(&format!("KILL {group}"));
    world.source.run("INSERT INTO notes VALUES (6, 'passed over')");
    world.wait_for("ext");
    let csn = world.status("ext")["complete_csn"].take();
    world.source.run("INSERT INTO notes VALUES (7, 'source')");
    world.ggsci(&format!("START {group}, AFTERCSN {csn}"));
    world.wait_for(&group);
    assert_eq!(target.text("SELECT id FROM notes WHERE id > 5"), "7");

    let mut open = world.source.session();
    let id = open.run("BEGIN; INSERT INTO notes VALUES (8, 'open'); SELECT txid_current()")[0][0].clone().unwrap();
    let asked = world.ggsci(&format!("SEND ext, SHOWTRANS\nLAG {group}\nINFO {group}, SHOWCH"));
    assert_has(&asked, &[&id, "Last record lag ", "Current Checkpoint"]);
}

#[test]
fn mistakes_and_commands_for_trail_files_say_what_to_do() {
    let world = world("");
    world.write("setup.oby", "-- a comment\nadd credentialstore\nalter credentialstore add user ann password s3cret alias src\nobey setup.oby");
    let script = "OBEY setup.oby\nDELETE CREDENTIALSTORE USER bo/s3cret\nINFO CREDENTIALSTORE\nFROBNICATE\nSTART nobody\nADD TRANDATA a.b\n\
                  ADD EXTRACT e1, TRANLOG\nALTER EXTRACT e1, ETROLLOVER\nSTART e1\nHELP STATS\nINFO ALL";
    let parts = [
        "setup.oby obeys itself",
        "Alias: src",
        "there is no group NOBODY",
        "use DBLOGIN first",
        "Manager not currently running",
        "TOTALSONLY",
        "MANAGER     STOPPED\nEXTRACT     STOPPED     E1 ",
    ];
    let output = world.console(script).expect(2, &parts);
    assert_eq!(output.stdout.matches("ERROR: ").count(), 7, "{}", output.all);
    assert!(!(output.all + &world.ggsci("VIEW GGSEVT")).contains("s3cret"));

    // Scripts for GoldenGate read the text, and expect status 0.
    let ggsci = world.home().join("ggsci");
    std::os::unix::fs::symlink(PROGRAM, &ggsci).unwrap();
    let mut command = std::process::Command::new(ggsci);
    Process::start(command.env_clear().current_dir(world.home()), Some("FROBNICATE\ninfo mgr"))
        .finish()
        .expect(0, &["ERROR: ", "Manager is DOWN!"]);
    world.run(&["completions", "bash"]).expect(0, &["--from-csn"]);
}

#[test]
fn begin_now_holds_however_the_replicat_is_started_and_delete_frees_the_stream() {
    let world = world(NOTES);
    let _capture = world.capture();
    let target = world.target(Engine::Postgres);
    target.script(NOTES);
    let group = world.sink_file(&target, "");
    world.source.run("INSERT INTO notes VALUES (3, 'before')");
    world.wait_for("ext");
    world.ggsci(&format!("ADD REPLICAT {group}, EXTTRAIL {}, BEGIN NOW", world.name));
    world.source.run("INSERT INTO notes VALUES (4, 'after')");
    world.sink(&group).stop();
    assert_eq!(target.text("SELECT body FROM notes WHERE id > 2"), "after");
    for option in ["BEGIN NOW", "EXTTRAIL other", "CHECKPOINTTABLE other.place"] {
        world.console(&format!("ALTER REPLICAT {group}, {option}")).expect(2, &["has begun"]);
    }
    world.ggsci(&format!("DELETE REPLICAT {group}"));
    assert_eq!(target.number("SELECT count(*) FROM strait_checkpoints"), 0);

    // It never takes the place of a load, nor moves a group that only its file has defined.
    target.run("DELETE FROM notes");
    world.loading_sink_file(&target);
    let add = format!("ADD REPLICAT {group}, EXTTRAIL {}, BEGIN NOW", world.name);
    world.ggsci(&add);
    world.sink(&group).stop();
    strait_test_support::assert_same(&world.source, &target);
    std::fs::remove_file(world.home().join(format!("dirchk/{group}.group"))).unwrap();
    world.console(&add).expect(2, &["has begun"]);
}

#[test]
fn a_csn_that_has_not_taken_effect_is_never_forgotten() {
    const BAG: &str = "CREATE TABLE bag (n int); ALTER TABLE bag REPLICA IDENTITY FULL;";
    let world = world(BAG);
    let _capture = world.capture();
    let target = world.target(Engine::Postgres);
    let group = world.sink_file(&target, "");
    world.source.run("INSERT INTO bag VALUES (1), (2)");
    world.wait_for("ext");
    let csn = world.status("ext")["complete_csn"].take();
    world.write("dirprm/mgr.prm", "PORT 0");
    world.console(&format!("START MGR\nSTART {group}, AFTERCSN {csn}")).expect(1, &["missing-table"]);
    target.script(&format!("{BAG} INSERT INTO bag VALUES (1), (2);"));
    world.console(&format!("START {group}")).expect(2, &[&format!("AFTERCSN {csn}"), "NOCSN"]);
    world.write("dirprm/mgr.prm", &format!("PORT 0\nAUTOSTART REPLICAT {group}"));
    world.ggsci(&format!("STOP {group}\nSTOP MGR! -- nightly\nSTART MGR"));
    world.await_status(&group, "\"state\":\"running\"");
    assert_caught_up(&world, &group, &target);

    world.write("GLOBALS", "NONSENSE");
    world.ggsci(&format!("STOP {group}"));
    eventually("it has gone", || world.pid_of(&group).is_none());
}
