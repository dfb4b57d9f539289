//! `strait verify`.

use crate::{ENGINES, NOTES, following, source_on, world};
use serde_json::Value;
use strait_test_support::{Database, Engine, Stack, World, assert_same, eventually};

fn report(world: &World, group: &str, status: i32) -> Vec<Value> {
    let output = world.run(&["verify", group, "--format", "json"]).expect_status(status);
    output.stdout.parse::<Value>().unwrap()["tables"].as_array().unwrap().clone()
}

/// Each as `table kind key columns`.
fn differences(tables: &[Value]) -> Vec<String> {
    let mut lines = Vec::new();
    for table in tables {
        for difference in table["differences"].as_array().unwrap() {
            let columns = difference["columns"].as_array().unwrap().iter().map(|column| &column["name"]);
            let words = [&table["source"], &difference["kind"], &difference["key"]].into_iter().chain(columns);
            lines.push(words.map(|word| word.as_str().unwrap()).collect::<Vec<_>>().join(" "));
        }
    }
    lines.sort();
    lines
}

/// Gives the 100 differences that it has made.
fn plant(target: &Database) -> Vec<String> {
    // The sink writes to the same tables, and MySQL may pick either side of a deadlock.
    let run = |sql: &str| {
        eventually(sql, || match target.session().try_rows(sql) {
            Err(error) if error.to_string().contains("Deadlock found") => false,
            outcome => outcome.map(|_| true).unwrap(),
        });
    };
    let mut planted = Vec::new();
    let changes = [
        ("word", "concat(word, ' ')"),
        ("word", "upper(word)"),
        ("at", "'2020-01-01 00:00:00.000001'"),
        ("note", "NULL"),
        ("price", "price + 0.01"),
    ];
    for (start, (column, value)) in (1..).step_by(10).zip(changes) {
        run(&format!("UPDATE still SET {column} = {value} WHERE id BETWEEN {start} AND {}", start + 9));
        planted.extend((start..start + 10).map(|id| format!("public.still different (id={id}) {column}")));
    }
    run("DELETE FROM still WHERE id BETWEEN 101 AND 120");
    run("INSERT INTO still (id) SELECT id + 1000 FROM still WHERE id BETWEEN 1 AND 20");
    run("INSERT INTO bag SELECT DISTINCT n FROM bag WHERE n BETWEEN 1 AND 6");
    run("DELETE FROM bag WHERE n BETWEEN 19 AND 20");
    planted.extend((101..=120).map(|id| format!("public.still missing (id={id})")));
    planted.extend((1001..=1020).map(|id| format!("public.still extra (id={id})")));
    planted.extend((1..=6).map(|n| format!("public.bag extra (n={n})")));
    planted.extend([19, 19, 20, 20].map(|n| format!("public.bag missing (n={n})")));
    planted.sort();
    planted
}

fn under_live_writes(engine: Engine, healthy_runs: usize) {
    let world = world(
        "CREATE TABLE still (id int PRIMARY KEY, word text, at timestamp, note text, price numeric(9,2));
         INSERT INTO still SELECT n, 'word', '2020-01-01', '', n FROM generate_series(1, 500) n;
         INSERT INTO still (id) SELECT -n FROM generate_series(1, 50) n;
         CREATE TABLE bag (n int); INSERT INTO bag SELECT n FROM generate_series(1, 20) n, generate_series(1, 2);",
    );
    // Rows that flip between two states, come and go, and change their keys, in the tables that get the differences.
    world.write(
        "writes.sql",
        "\\set n random(1, 50)\nUPDATE still SET word = CASE word WHEN 'a' THEN 'b' ELSE 'a' END WHERE id = -:n;\n\
         UPDATE still SET id = -101 - id WHERE id IN (-:n, :n - 101);\n\
         INSERT INTO bag VALUES (-:n);\nDELETE FROM bag WHERE n = :n - 51;\n",
    );
    let (target, _strait) = following(&world, engine);
    let script = world.home().join("writes.sql").display().to_string();
    let writes = world.source.pgbench(&["-n", "-R", "100", "-T", "3600", "-f", &script]);
    let in_flight = |tables: Vec<Value>| tables.iter().map(|table| table["in_flight"].as_u64().unwrap()).sum::<u64>();
    target.await_true("SELECT count(*) > 0 FROM bag WHERE n < 0");
    assert!((0..healthy_runs).map(|_| in_flight(report(&world, &world.name, 0))).sum::<u64>() > 0);
    world
        .run(&["verify", &world.name, "--tables", "still,nothing"])
        .expect(2, &["no such tables to compare: public.nothing"]);

    let planted = plant(&target);
    assert_eq!((differences(&report(&world, &world.name, 1)), planted.len()), (planted, 100));
    world.run(&["verify", &world.source.url, &target.url]).expect(1, &["public.still", "differs"]);
    world.run(&["verify", &target.url, &world.source.url, "--repair"]).expect(2, &["no sink in"]);
    let plan = [
        "would insert (id=101)",
        "would delete (n=1)",
        "would update (id=1): word is \"word\" on the source and \"word \"",
    ];
    world.run(&["verify", &world.name, "--repair", "--dry-run"]).expect(1, &plan);
    world.run(&["verify", &world.name, "--repair"]).expect(1, &["70 repaired", "4 repaired", "--delete-extra"]);
    assert_eq!(target.number("SELECT count(*) FROM still WHERE id > 1000"), 20);
    world.run(&["verify", &world.name, "--repair", "--delete-extra"]).expect(0, &["20 repaired", "6 repaired"]);
    writes.kill();
    world.wait();
    assert_same(&world.source, &target);
}

#[test]
fn under_live_writes_it_finds_what_was_planted_and_nothing_else_and_repairs_it() {
    ENGINES.into_iter().for_each(|engine| under_live_writes(engine, 3));
}

#[test]
fn full_a_healthy_pair_is_equal_in_twenty_runs() {
    ENGINES.into_iter().for_each(|engine| under_live_writes(engine, 20));
}

#[test]
fn it_compares_through_filters_and_maps_and_leaves_other_rows_alone() {
    let world = world(
        "CREATE TABLE people (id int PRIMARY KEY, name text, secret text); ALTER TABLE people REPLICA IDENTITY FULL;
         INSERT INTO people VALUES (1, '<b>ann', 's'), (2, 'bo', 's'), (50, 'cy', 's'); CREATE TABLE log (id int PRIMARY KEY);",
    );
    let target = world.target(Engine::MySql);
    target.run("CREATE TABLE folk (id int PRIMARY KEY, loud text, seen datetime(6), own int DEFAULT 7)");
    let _capture = world.capture_with("TABLE S.people, COLSEXCEPT (secret);\nTABLE S.log;");
    let group = world.sink_with(
        &target,
        &format!(
            "SOURCEDB {}\nCREATETABLES\nINITIALLOAD\nMAP S.people, TARGET T.folk, WHERE (id < 10), \
             COLMAP (id = id, loud = @STRUP(name), seen = @DATENOW());\nINSERTALLRECORDS\nMAP S.log, TARGET T.log;",
            world.source.url
        ),
    );
    let sink = world.sink(&group);
    world
        .run(&["verify", &group])
        .expect(0, &["equal, 2 rows", "does not give them: seen", "skipped: its MAP makes no plain copy"]);
    sink.stop();
    target.run("UPDATE folk SET loud = 'x', own = 8");
    world.source.run("UPDATE people SET name = 'pending' WHERE id = 2");
    let page = world
        .run(&["verify", &group, "--tables", "people", "--format", "html"])
        .expect(1, &["&lt;B&gt;ANN", "1 different, 1 that the sink has yet to apply"]);
    assert!(!page.stdout.contains("<B>") && !page.stdout.contains("public.log"));
    world.run(&["verify", &group, "--repair"]).expect(1, &["1 repaired", "start the sink"]);
    assert_eq!(target.text("SELECT loud, own FROM folk ORDER BY id"), "<B>ANN|8\nx|8");
    world.run(&["verify", &group, "--tables", "nothing"]).expect(2, &["no such tables"]);
}

#[test]
fn a_repair_spares_an_archive_padded_constants_and_values_that_it_cannot_know() {
    let world = world(
        "CREATE TABLE a (id int PRIMARY KEY, n int); CREATE TABLE b (LIKE a INCLUDING ALL); CREATE TABLE c (LIKE a INCLUDING ALL);
         CREATE TABLE d (n int); CREATE TABLE e (n int); ALTER TABLE a REPLICA IDENTITY FULL;
         ALTER TABLE d REPLICA IDENTITY FULL; ALTER TABLE e REPLICA IDENTITY FULL;",
    );
    let target = world.target(Engine::Postgres);
    target.run(
        "CREATE TABLE a (id int PRIMARY KEY, n int); CREATE TABLE c (id int PRIMARY KEY, label text DEFAULT 'other');
         CREATE TABLE b (id int, region char(4), n int, csn bigint, PRIMARY KEY (id, region)); CREATE TABLE both_ (n int)",
    );
    let _capture = world.capture();
    let group = world.sink_with(
        &target,
        "MAP S.a, TARGET T.a, FILTER (ON DELETE, n <> 1);
         MAP S.b, TARGET T.b, COLMAP (USEDEFAULTS, region = 'EU', csn = @GETENV('TRANSACTION', 'CSN'));
         MAP S.c, TARGET T.c, COLMAP (id = id, label = @CASE(n, 2, 'two'));
         MAP S.d, TARGET T.both_;\nMAP S.e, TARGET T.both_;",
    );
    let _sink = world.sink(&group);
    world.source.run(
        "INSERT INTO a VALUES (1, 1); INSERT INTO b VALUES (1, 1), (2, 2); INSERT INTO c VALUES (1, 1);
         INSERT INTO d VALUES (1); INSERT INTO e VALUES (1); DELETE FROM a",
    );
    world.wait_for(&group);
    let all = "SELECT a.n, b.n, b.csn, c.label, (SELECT count(*) FROM both_) FROM a, b, c ORDER BY b.id";
    let before = target.text(all);
    target.run("UPDATE b SET n = 9 WHERE id = 2");
    let said = ["public.a: skipped", "2 rows, 1 different, 1 repaired", "no value for label", "1 of 5 tables"];
    world.run(&["verify", &group, "--repair"]).expect(1, &said);
    assert_eq!((target.text(all), before.lines().count()), (before.clone(), 2));
}

#[test]
fn rows_that_another_sink_wrote_are_never_extra() {
    let one = world(NOTES);
    let other = source_on(Engine::MySql, &Stack::shared(), "CREATE TABLE notes (id int PRIMARY KEY, body text)");
    let (target, _strait) = following(&one, Engine::Postgres);
    let _capture = other.capture();
    other.write(
        "dirprm/second.prm",
        &format!(
            "REPLICAT second\nTARGETDB {}\nEXTTRAIL {}\nMAP *.notes, TARGET public.notes;",
            target.url, other.name
        ),
    );
    let _sink = other.sink("second");
    other.source.run("INSERT INTO notes VALUES (3, 'theirs')");
    other.wait_for("second");
    target.run("DELETE FROM notes WHERE id = 1");
    one.run(&["verify", &one.name, "--repair"]).expect(0, &["1 missing, 1 repaired", "none counts as extra"]);
    other.run(&["verify", "second"]).expect(0, &["equal, 1 rows"]);
    assert_eq!(target.text("SELECT count(*) FROM notes"), "3");
}

#[test]
fn databases_with_no_stream_between_them_are_compared() {
    let tables = "CREATE TABLE bag (n int, price decimal(5,2)); INSERT INTO bag VALUES (1, 1.5), (1, 1.5);";
    for (from, to) in [(Engine::Postgres, Engine::MySql), (Engine::MySql, Engine::Postgres)] {
        let world = source_on(from, &Stack::shared(), &format!("{NOTES}{tables}"));
        let target = world.target(to);
        target.script(&format!("{NOTES}{} ALTER TABLE notes ADD own int", tables.replace("(5,2)", "(7,4)")));
        let verify = |flags: &[&str]| world.run(&[&["verify", &world.source.url, &target.url], flags].concat());
        verify(&[]).expect(0, &["bag: equal, 2 rows", "notes: equal, 2 rows", "only the target has them: own"]);
        target.script(
            "INSERT INTO bag VALUES (1, 1.5); DELETE FROM notes WHERE id = 1; UPDATE notes SET body = 'two ';
             CREATE TABLE stray (id int); CREATE TABLE narrow (id int)",
        );
        world.source.script("CREATE TABLE lost (id int); CREATE TABLE narrow (id int, wide int)");
        let found = [
            "bag: differs, 2 rows, 1 extra",
            "missing (id=1)",
            r#"body is "two" on the source and "two " on the target"#,
        ];
        verify(&[])
            .expect(1, &found)
            .expect(1, &["stray: not compared", "lost: not compared", "no column wide", "5 of 5"]);
        verify(&["--tables", "bag"]).expect(1, &["1 of 1"]);
        verify(&["--tables", "bag,nothing"]).expect(2, &["no such tables"]);
        world.source.script("CREATE TABLE short (x float8); INSERT INTO short VALUES (16777217)");
        target.script("CREATE TABLE short (x float4); INSERT INTO short VALUES (16777217)");
        verify(&["--tables", "short"]).expect(1, &["1 missing, 1 extra"]);
        world.run(&["verify", &target.url, &target.url]).expect(2, &["given twice"]);
    }
}

#[test]
fn a_login_that_sees_only_some_columns_finds_no_table_equal() {
    let world = source_on(Engine::MySql, &Stack::shared(), NOTES);
    let target = world.target(Engine::MySql);
    target.script(&NOTES.replace("two", "other"));
    let name = &world.name;
    target.run(&format!("CREATE USER {name} IDENTIFIED BY 'pw'"));
    let urls = [&world.source, &target].map(|database| {
        database.run(&format!("GRANT SELECT (id) ON notes TO {name}"));
        database.url_as(name, "pw")
    });
    world.run(&["verify", &urls[0], &urls[1]]).expect(1, &["not compared", "denied"]);
    target.run(&format!("DROP USER {name}"));
}
