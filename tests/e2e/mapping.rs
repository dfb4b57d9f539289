//! Selection, filters, column maps and toggles, in captures and in sinks.

use crate::{ENGINES, kafka_world, world};
use strait_test_support::{Database, Engine, World, assert_has};

const STAFF: &str = "
    CREATE TABLE emp (id int PRIMARY KEY, name text, dept char(4), sal numeric(9, 3), grade int, hired date);
    CREATE TABLE 客户 (id int PRIMARY KEY, 城市 text, area int, line text);
    CREATE TABLE east (id int PRIMARY KEY, n int); CREATE TABLE west (id int PRIMARY KEY, n int);
    CREATE TABLE visits (page text, secret text); ALTER TABLE visits REPLICA IDENTITY FULL;
    CREATE TABLE scratch (id int PRIMARY KEY); CREATE TABLE scratch2 (id int PRIMARY KEY);";

/// Every row is inserted, then changed so that some cross each filter in each direction.
const STAFF_CHANGES: &str = "
    INSERT INTO emp SELECT n, 'name ' || n, 'D' || n % 3, n * 10.127, n % 5, date '2020-01-01' + n FROM generate_series(1, 400) n;
    INSERT INTO 客户 SELECT n, (ARRAY['上海', '北京', NULL])[n % 3 + 1], n, '555' || n FROM generate_series(1, 60) n;
    INSERT INTO east SELECT n, n FROM generate_series(1, 9) n; INSERT INTO west SELECT n, -n FROM generate_series(1, 9) n;
    INSERT INTO visits SELECT 'p' || n % 4, 's' || n FROM generate_series(1, 20) n; INSERT INTO scratch2 VALUES (1);
    UPDATE emp SET sal = 4100 - sal WHERE id % 2 = 0;
    UPDATE emp SET grade = (grade + id) % 5, dept = 'D' || id % 2 WHERE id % 3 = 0;
    UPDATE emp SET id = id + 1000, sal = NULL WHERE id % 7 = 0;
    DELETE FROM emp WHERE id % 11 = 0;
    UPDATE emp SET sal = 3000, grade = 1 WHERE id % 13 = 0;
    UPDATE 客户 SET 城市 = '上海' WHERE id % 4 = 0; UPDATE 客户 SET 城市 = '北京' WHERE id % 5 = 0; DELETE FROM 客户 WHERE id > 50;
    UPDATE east SET n = 0 WHERE id = 2; DELETE FROM west WHERE id = 3; UPDATE west SET id = 30 WHERE id = 4;
    DELETE FROM visits WHERE secret = 's4'; UPDATE visits SET page = 'p9' WHERE secret IN ('s1', 's2');";

const STAFF_MAPS: &str = r#"CREATETABLES
    MAPEXCLUDE public.scratch*
    MAP public.emp TARGET T.names COLS (id, name);
    MAP public.emp TARGET T.senior COLSEXCEPT (hired) WHERE (sal > 2000 AND dept <> "D0");
    MAP public.emp TARGET T.pay, COLMAP (number = id, yearly = @COMPUTE(sal * 12), label = @STREXT(@STRUP(name), 1, 7), dept = dept,
        since = @DATE('YYYY/MM', 'YYYY-MM-DD', hired)), FILTER (@IF(sal > 100, sal, 0) > 100);
    MAP public.客户, TARGET T.phones, COLMAP (USEDEFAULTS, city = 城市, phone = @STRCAT("(", area, ")", line)), WHERE (城市 = '上海');
    MAP public.east, TARGET T.sales, COLMAP (USEDEFAULTS, region = 'e');
    MAP public.west, TARGET T.sales, COLMAP (USEDEFAULTS, region = @TOKEN('TKN-SITE'));
    MAP public.v*, TARGET T.*;"#;

fn staff_target(world: &World, engine: Engine, more: &str) -> (Database, String) {
    let target = world.target(engine);
    target.run(
        "CREATE TABLE pay (number int PRIMARY KEY, yearly decimal(9, 2), label varchar(7), dept varchar(9), since text);
         CREATE TABLE phones (id int PRIMARY KEY, city text, phone text);
         CREATE TABLE sales (region char(1), id int, n int, PRIMARY KEY (region, id))",
    );
    let group = world.sink_with(&target, &format!("{more}\n{STAFF_MAPS}"));
    (target, group)
}

fn same_by_load_and_by_stream(setup: &str) {
    let world = world(&format!("{STAFF}{setup}"));
    let _capture = world.capture_with(
        "TABLEEXCLUDE public.scratch\nTABLE public.*;\nTABLE public.emp, COLSEXCEPT (grade), WHERE (grade <> 0);
         TABLE public.west, TOKENS (TKN-SITE = 'w');\nTABLE public.visits, COLS (page), FILTER (@STRLEN(secret) = 2);",
    );
    let streamed = ENGINES.map(|engine| staff_target(&world, engine, ""));
    let _sinks = streamed.each_ref().map(|(_, group)| world.sink(group));
    world.source.script(STAFF_CHANGES);
    let loaded =
        ENGINES.map(|engine| staff_target(&world, engine, &format!("SOURCEDB {}\nINITIALLOAD", world.source.url)));
    let _loaders = loaded.each_ref().map(|(_, group)| world.sink(group));
    for (target, group) in streamed.iter().chain(&loaded) {
        world.wait_for(group);
        for (found, expected) in [
            ("* FROM names", "id, name FROM emp WHERE grade <> 0"),
            (
                "id, name, rtrim(dept), sal FROM senior",
                "id, name, rtrim(dept), sal FROM emp WHERE grade <> 0 AND sal > 2000 AND dept <> 'D0'",
            ),
            (
                "* FROM pay",
                "id, trunc(sal * 12, 2), left(upper(name), 7), rtrim(dept), to_char(hired, 'YYYY/MM') FROM emp WHERE grade <> 0 AND sal > 100",
            ),
            ("* FROM phones", "id, 城市, '(' || area || ')' || line FROM 客户 WHERE 城市 = '上海'"),
            ("* FROM sales", "'e', * FROM east UNION ALL SELECT 'w', * FROM west"),
            ("*, 0 FROM visits", "page, 0 FROM visits WHERE length(secret) = 2"),
        ] {
            let rows = |database: &Database, query: &str| database.text(&format!("SELECT {query} ORDER BY 1, 2"));
            assert_eq!(rows(target, found), rows(&world.source, expected), "{found} on {group}");
            assert!(rows(target, found).lines().count() > 5, "{found}");
        }
        assert!(target.session().try_rows("SELECT * FROM scratch2").is_err());
    }
    assert!(world.status(&streamed[0].1)["skipped"].as_i64() > Some(100));
    assert!(world.status("ext")["skipped"].as_i64() > Some(50));
}

#[test]
fn a_mapped_table_is_the_same_by_load_and_by_stream_when_only_keys_are_logged() {
    same_by_load_and_by_stream("");
}

#[test]
fn a_mapped_table_is_the_same_by_load_and_by_stream_when_whole_rows_are_logged() {
    same_by_load_and_by_stream("ALTER TABLE emp REPLICA IDENTITY FULL; ALTER TABLE 客户 REPLICA IDENTITY FULL;");
}

#[test]
fn what_a_capture_excludes_never_reaches_kafka() {
    let world = kafka_world(
        "CREATE TABLE people (id int PRIMARY KEY, name text, ssn text); ALTER TABLE people REPLICA IDENTITY FULL;",
    );
    let rules = |columns: &str| {
        let second = format!(
            "EXTTRAIL {}b\nIGNOREDELETES\nTABLE public.people, TARGET hr.folk, COLMAP (id = id, last4 = @STREXT({columns}, 7, 10));",
            world.name
        );
        format!("TABLE public.people, COLSEXCEPT ({columns}), WHERE (name <> 'SECRET-name');\n{second}")
    };
    world.write(
        "typo.prm",
        &format!("EXTRACT e\nSOURCEDB {}\nEXTTRAIL x\nTABLE public.people, COLSEXCEPT (snn);", world.source.url),
    );
    world.run(&["capture", "typo.prm"]).expect(2, &["has no column snn", "did you mean ssn?"]);
    let mut capture = world.capture_with(&rules("ssn"));
    capture.await_log(&format!("into stream {}b", world.name));
    capture.await_log(&format!("into stream {}\n", world.name));
    world.source.script(
        "INSERT INTO people VALUES (1, 'shown', 'SECRET1234'), (2, 'SECRET-name', 'SECRET5678');
         UPDATE people SET ssn = 'SECRET0000'; DELETE FROM people WHERE id = 2;",
    );
    world.wait_for("ext");
    let second =
        world.run(&["dump", &format!("{}b", world.name)]).expect(0, &["insert hr.folk (id=2, last4=\"5678\")"]);
    assert_eq!(second.stdout.lines().count(), 4);

    capture.stop();
    world.write(
        "dirprm/ext.prm",
        &format!(
            "EXTRACT ext\nSOURCEDB {}\nEXTTRAIL {}\nTABLE public.people, COLSEXCEPT (ssn);",
            world.source.url, world.name
        ),
    );
    world
        .source
        .script("ALTER TABLE people RENAME ssn TO tax_id; INSERT INTO people VALUES (3, 'later', 'SECRET9999');");
    let file = world.home().join("dirprm/ext.prm");
    world.write("edited.prm", &std::fs::read_to_string(file).unwrap().replace("(ssn)", "(tax_id)"));
    world.run(&["capture", "edited.prm"]).expect(2, &["keep ssn excluded"]);
    world.run(&["capture", "ext", "--stream", &world.name]).expect(2, &["cannot read it too"]);
    world.run(&["capture", "ext", "--stream", "elsewhere"]).expect(1, &["which reads the database itself"]);
    world.run(&["capture", "ext"]).expect(1, &["excluded column ssn may now reach the stream, as tax_id"]);
    for _ in 0..2 {
        let _capture = world.capture_with("TABLE public.people, COLSEXCEPT (ssn, tax_id);");
        world.wait_for("ext");
    }
    world.run(&["dump", &world.name]).expect(0, &["(id=3, name=\"later\")"]);
    let records = world.kafka().topics(&world.name).into_iter().filter(|topic| !topic.ends_with("_state"));
    let bytes: Vec<u8> = records.flat_map(|topic| world.kafka().read(&topic)).flat_map(|(_, value)| value).collect();
    assert!(String::from_utf8_lossy(&bytes).contains("shown") && !String::from_utf8_lossy(&bytes).contains("SECRET"));
}

#[test]
fn toggles_choose_and_convert_operations() {
    let world = world(
        "CREATE TABLE items (id int PRIMARY KEY, code char(4), note text); ALTER TABLE items REPLICA IDENTITY FULL;
         CREATE TABLE cleared (id int PRIMARY KEY); CREATE TABLE uncaptured (id int PRIMARY KEY); CREATE TABLE log (id int PRIMARY KEY);",
    );
    let _capture = world.capture_with(
        "IGNORETRUNCATES\nTABLE public.uncaptured;\nGETTRUNCATES\nTABLE public.items;\nTABLE public.cleared;\nINSERTDELETES\nTABLE public.log;",
    );
    let rules = "CREATETABLES IGNORETRUNCATES
        MAP public.cleared, TARGET T.uncleared;  MAP public.log, TARGET T.log;
        GETTRUNCATES
        MAP public.cleared, TARGET T.cleared;  MAP public.uncaptured, TARGET T.uncaptured;
        MAP public.items, TARGET T.trimmed, TRIMVARSPACES;  MAP public.items, TARGET T.padded, NOTRIMSPACES;
        MAP public.items, TARGET T.by_code, KEYCOLS (code), COLS (code, note);
        MAP public.items, TARGET T.raised, FILTER (ON UPDATE, @BEFORE(note) = 'a '), FILTER (IGNORE INSERT, IGNORE UPDATE, id = 0);
        INSERTMISSINGUPDATES IGNOREINSERTS IGNOREDELETES
        MAP public.items, TARGET T.touched;
        NOINSERTMISSINGUPDATES GETINSERTS IGNOREUPDATES
        MAP public.items, TARGET T.firsts;
        UPDATEINSERTS
        MAP public.items, TARGET T.prefilled;
        NOUPDATEINSERTS GETUPDATES ALLOWDUPTARGETMAP
        MAP public.items, TARGET T.soft, COLMAP (USEDEFAULTS, gone = 'N');
        IGNOREINSERTS IGNOREUPDATES GETDELETES UPDATEDELETES
        MAP public.items, TARGET T.soft, COLMAP (id = id, gone = 'Y');
        NOUPDATEDELETES GETUPDATES INSERTUPDATES INSERTDELETES
        MAP public.items, TARGET T.versions;
        NOINSERTUPDATES NOINSERTDELETES GETINSERTS GETUPDATEBEFORES
        MAP public.items, TARGET T.history, INSERTALLRECORDS, COLMAP (id = id, note = note,
            op = @GETENV('GGHEADER', 'OPTYPE'), image = @STREXT(@GETENV('GGHEADER', 'BEFOREAFTERINDICATOR'), 1, 1),
            csn = @GETENV('TRANSACTION', 'CSN'), seen = @GETENV('GGHEADER', 'COMMITTIMESTAMP'));";
    let targets = ENGINES.map(|engine| world.target(engine));
    let sinks = targets.each_ref().map(|target| {
        let counter = if target.engine == Engine::Postgres { "serial" } else { "int AUTO_INCREMENT" };
        target.run(&format!(
            "CREATE TABLE history (n {counter} PRIMARY KEY, id int, note text, op text, image text, csn bigint, seen timestamp(6) NULL);
             CREATE TABLE trimmed (id int PRIMARY KEY, code varchar(9), note text); CREATE TABLE padded (id int PRIMARY KEY, code varchar(9), note text);
             CREATE TABLE prefilled (id int PRIMARY KEY, code text, note text); INSERT INTO prefilled (id) VALUES (1), (2), (3), (9)"
        ));
        let group = world.sink_with(target, rules);
        (world.sink(&group), group)
    });
    world.source.script(
        "INSERT INTO items VALUES (1, 'A', 'a '), (2, 'B', 'b '), (3, NULL, 'c ');
         UPDATE items SET note = 'z ' WHERE id <> 2; UPDATE items SET id = 4 WHERE id = 3; DELETE FROM items WHERE id = 2;
         INSERT INTO cleared VALUES (1); INSERT INTO uncaptured VALUES (1); TRUNCATE cleared, uncaptured;
         INSERT INTO log VALUES (7); DELETE FROM log;",
    );
    for (target, (_, group)) in targets.iter().zip(&sinks) {
        world.wait_for(group);
        for (query, expected) in [
            ("(SELECT count(*) FROM cleared), (SELECT count(*) FROM uncleared), count(*) FROM uncaptured", "0|1|1"),
            ("* FROM log", "7\n7"),
            ("* FROM trimmed ORDER BY id", "1|A|z\n4|NULL|z"),
            ("* FROM padded ORDER BY id", "1|A   |z \n4|NULL|z "),
            ("coalesce(rtrim(code), '-'), note FROM by_code ORDER BY code IS NULL", "A|z \n-|z "),
            ("id, note FROM raised ORDER BY id", "1|z \n2|b \n3|c "),
            ("id, note FROM touched ORDER BY id", "1|z \n4|z "),
            ("id, note FROM firsts ORDER BY id", "1|a \n2|b \n3|c "),
            ("id, note FROM prefilled ORDER BY id", "1|a \n2|b \n3|c \n9|NULL"),
            ("id, note, gone FROM soft ORDER BY id", "1|z |N\n2|b |Y\n4|z |N"),
            ("id, note FROM versions ORDER BY id", "1|z \n2|b \n3|z \n4|z "),
            (
                "id, note, op, image FROM history WHERE n > 2 ORDER BY n",
                "3|c |INSERT|A\n1|a |SQL COMPUPDATE|B\n1|z |SQL COMPUPDATE|A\n3|c |SQL COMPUPDATE|B\n3|z |SQL COMPUPDATE|A\n\
                 3|z |PK UPDATE|B\n4|z |PK UPDATE|A\n2|b |DELETE|B",
            ),
            ("count(DISTINCT csn), count(*) FROM history WHERE seen > '2025-01-01'", "4|10"),
        ] {
            assert_eq!(target.text(&format!("SELECT {query}")), expected, "{query} on {:?}", target.engine);
        }
    }
}

#[test]
fn what_the_log_lacks_is_never_taken_for_null() {
    let world = world(
        "CREATE TABLE docs (id int PRIMARY KEY, state text, body text); ALTER TABLE docs ALTER body SET STORAGE EXTERNAL;",
    );
    let _capture = world.capture();
    let target = world.target(Engine::Postgres);
    let group = world.sink_with(
        &target,
        "CREATETABLES
         MAP public.docs, TARGET T.sizes, COLMAP (id = id, state = state, size = @STRLEN(body));
         MAP public.docs, TARGET T.long, WHERE (body > 'b');
         MAP public.docs, TARGET T.open, WHERE (state = 'open');",
    );
    let sink = world.sink(&group);
    world.source.script("INSERT INTO docs VALUES (1, 'new', repeat('a', 9000)), (2, 'new', repeat('c', 9000)); UPDATE docs SET state = 'seen';");
    world.wait_for(&group);
    assert_eq!(target.text("SELECT * FROM sizes ORDER BY id"), "1|seen|9000\n2|seen|9000");
    assert_eq!(target.text("SELECT id, state, length(body) FROM long"), "2|seen|9000");
    world.source.run("UPDATE docs SET state = 'open' WHERE id = 1");
    sink.finish().expect(1, &["[missing-row]", "entered the filter", "column body", "REPLICA IDENTITY FULL"]);
}

#[test]
fn quotes_and_semicolons_in_names_and_values_stay_text() {
    let world = world(r#"CREATE TABLE "a';""b" ("k;'" text PRIMARY KEY, "v""`" text)"#);
    let _capture = world.capture();
    let nasty = r#"x'); DROP TABLE keep; -- "\ ` $1 ?"#;
    let literal = nasty.replace('\'', "''");
    for engine in ENGINES {
        let target = world.target(engine);
        target.run("CREATE TABLE keep (n int)");
        let rules = format!(
            r#"CREATETABLES
            REPERROR (DEFAULT, EXCEPTION)
            MAP public."a';""b", TARGET T."t`;'""", HANDLECOLLISIONS, WHERE ("v""`" <> '{literal}!'), FILTER (RAISEERROR 9, "k;'" <> 'raise')
              COLMAP (USEDEFAULTS, "c`';""" = @STRCAT("v""`", '{literal}')),
              MAPEXCEPTION (TARGET T."e;'`""", INSERTALLRECORDS, COLMAP (USEDEFAULTS, why = @GETENV('LASTERR', 'DBERRMSG')));"#
        );
        let group = world.sink_with(&target, &rules);
        let _sink = world.sink(&group);
        if engine == ENGINES[0] {
            world.source.script(&format!(
                r#"INSERT INTO "a';""b" VALUES ('{literal}', 'a'), ('{literal}2', 'b'), ('raise', '{literal}');
                UPDATE "a';""b" SET "v""`" = '{literal}' WHERE "k;'" <> 'raise'; DELETE FROM "a';""b" WHERE "k;'" LIKE '%2';"#
            ));
        }
        world.wait_for(&group);
        let [table, exceptions] = [r#"t`;'""#, r#"e;'`""#].map(|name| match engine {
            Engine::Postgres => format!("\"{}\"", name.replace('"', "\"\"")),
            Engine::MySql => format!("`{}`", name.replace('`', "``")),
        });
        assert_eq!(target.text(&format!("SELECT * FROM {table}")), format!("{nasty}|{nasty}|{nasty}{nasty}"));
        assert_has(
            &target.text(&format!("SELECT * FROM {exceptions}")),
            &[&format!("raise|{nasty}|"), "raises error 9"],
        );
        assert_eq!(target.number("SELECT count(*) FROM keep"), 0);
    }
}

#[test]
fn a_pump_keeps_out_a_renamed_column_and_an_error_shows_no_excluded_value() {
    let world = kafka_world("CREATE TABLE people (ssn text, n int); ALTER TABLE people REPLICA IDENTITY FULL;");
    let _capture = world.capture();
    let output = format!("{}b", world.name);
    let pump = |rule: &str| {
        world.write("dirprm/p.prm", &format!("EXTRACT p\nRMTTRAIL {output}\nTABLE public.people, {rule};"));
        world.start(&["capture", "p", "--stream", &world.name])
    };
    world.source.run("INSERT INTO people VALUES ('SECRET', 0)");
    pump("COLSEXCEPT (ssn), FILTER (1 / n)").finish().expect(1, &["divides by zero", "(no key)"]);
    let mut running = pump("COLSEXCEPT (ssn)");
    running.await_log("capturing");
    world.wait_for("p");
    world.source.script("ALTER TABLE people RENAME ssn TO tax_id; INSERT INTO people VALUES ('SECRET', 1);");
    running.finish().expect(1, &["excluded column ssn may now reach the stream"]);
    pump("COLSEXCEPT (ssn)").finish().expect(1, &["excluded column ssn may now reach the stream"]);
    let _pump = pump("COLSEXCEPT (ssn, tax_id)");
    world.wait_for("p");
    world.run(&["dump", &output]).expect(0, &["(n=0)", "(n=1)"]);
    let records = world.kafka().topics(&output).into_iter().flat_map(|topic| world.kafka().read(&topic));
    assert!(!records.into_iter().any(|(_, value)| String::from_utf8_lossy(&value).contains("SECRET")));
}

#[test]
fn a_row_outside_a_filter_never_takes_another_row_with_it() {
    let world = world(
        "CREATE TABLE east (id int PRIMARY KEY, region text); CREATE TABLE west (id int PRIMARY KEY, region text);
         CREATE TABLE jobs (id int PRIMARY KEY, state text, note text); CREATE TABLE names (id text PRIMARY KEY, state text);
         CREATE TABLE versions (id int, version int, is_current bool, PRIMARY KEY (id, version));",
    );
    let _capture = world.capture();
    let target = world.target(Engine::MySql);
    target.run(
        "CREATE TABLE names (id varchar(5) COLLATE utf8mb4_general_ci PRIMARY KEY, state text);
         CREATE TABLE regions (id int PRIMARY KEY, region text); CREATE TABLE latest (id int PRIMARY KEY, version int)",
    );
    let group = world.sink_with(
        &target,
        "CREATETABLES\nALLOWDUPTARGETMAP
         MAP public.east, TARGET T.regions, WHERE (region = 'E');  MAP public.west, TARGET T.regions, WHERE (region = 'W');
         MAP public.versions, TARGET T.latest, COLMAP (USEDEFAULTS), WHERE (is_current = 1);
         MAP public.names, TARGET T.names, WHERE (state = 'N');
         MAP public.jobs, TARGET T.jobs, WHERE (state = 'N');
         MAP public.jobs, TARGET T.jobs, WHERE (state = 'C'), COLMAP (USEDEFAULTS, note = @STRUP(note));",
    );
    let report = world.run(&["sink", &group]).expect(1, &["could delete the wrong one"]).all;
    let fixes: Vec<_> = report.lines().filter_map(|line| line.split("on the source, run: ").nth(1)).collect();
    assert_eq!(fixes.len(), 3, "{report}");
    world.source.script("INSERT INTO west VALUES (2, 'W'); INSERT INTO east VALUES (2, 'copy'); DELETE FROM east;");
    world.source.script(&fixes.concat());
    world.wait_for("ext");
    world.run(&["sink", &group]).expect(1, &["delete row (id=2) of public.east", "no telling"]);
    let _sink = world.start(&["sink", &group, "--skiptransaction"]);
    let jobs = |id: i32| {
        format!(
            "INSERT INTO jobs VALUES ({id}, 'N', 'a'), ({id} + 1, 'C', 'b'), ({id} + 2, 'N', 'c'); UPDATE jobs SET note = 'd' WHERE id = {id};
             UPDATE jobs SET state = 'N' WHERE id = {id} + 1; UPDATE jobs SET state = 'C' WHERE id = {id} + 2;"
        )
    };
    world.source.script(&format!(
        "INSERT INTO east VALUES (2, 'copy'); UPDATE east SET region = 'other'; DELETE FROM east;
         INSERT INTO versions VALUES (1, 1, false), (1, 2, true); DELETE FROM versions WHERE version = 1;
         INSERT INTO names VALUES ('a', 'N'), ('A', 'X'); {} ALTER TABLE jobs REPLICA IDENTITY FULL; {}",
        jobs(10),
        jobs(20)
    ));
    world.wait_for(&group);
    world.source.run("UPDATE names SET state = 'Y' WHERE id = 'A'");
    world.wait_for(&group);
    assert_eq!(target.text("SELECT * FROM regions, latest, names"), "2|W|1|2|a|N");
    assert_eq!(target.text("SELECT * FROM jobs ORDER BY id"), "10|N|d\n11|N|b\n12|C|C\n20|N|d\n21|N|b\n22|C|C");
}
