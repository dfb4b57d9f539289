//! Where a default would lose or change rows, Strait stops and asks.

use crate::{ENGINES, NOTES, assert_caught_up, following, source_on, world};
use strait_test_support::{Engine, Stack, assert_lacks};

#[test]
fn a_truncate_stops_a_sink_that_has_not_been_told_what_to_do() {
    for engine in ENGINES {
        let world = source_on(engine, &Stack::shared(), "CREATE TABLE notes (id int PRIMARY KEY)");
        let _capture = world.capture_with("TABLE S.*;");
        world.source.run("INSERT INTO notes VALUES (1)");
        world.source.run("TRUNCATE notes");
        for (word, rows) in [("GETTRUNCATES", 0), ("IGNORETRUNCATES", 1)] {
            let target = world.target(Engine::Postgres);
            let group = world.sink_with(&target, "CREATETABLES\nMAP S.*, TARGET T.*;");
            world.run(&["sink", &group]).expect(1, &["[choice-needed]", word]);
            let _sink = world.sink(&world.sink_with(&target, &format!("{word}\nMAP S.*, TARGET T.*;")));
            assert_eq!(target.number("SELECT count(*) FROM notes"), rows);
        }
    }
}

#[test]
fn a_chain_stops_until_its_middle_says_whether_to_pass_a_sinks_writes_on() {
    for engine in ENGINES {
        let first = world("CREATE TABLE notes (id int PRIMARY KEY)");
        let middle = source_on(engine, &Stack::shared(), "");
        middle.source.run("CREATE TABLE notes (id int PRIMARY KEY)");
        let _capture = first.capture();
        let last = middle.target(Engine::Postgres);
        let _sink = first.sink(&first.sink_file(&middle.source, ""));
        let capture = middle.capture();
        let group = middle.loading_sink_file(&last);
        let sink = middle.sink(&group);
        first.source.run("INSERT INTO notes VALUES (1)");
        sink.finish().expect(1, &["[choice-needed]", "GETREPLICATES", "IGNOREREPLICATES"]);
        capture.stop();
        let _capture = middle.capture_with("GETREPLICATES\nTABLE S.*;");
        let _sink = middle.sink(&group);
        first.source.run("INSERT INTO notes VALUES (2)");
        last.await_true("SELECT count(*) = 2 FROM notes");
    }
}

#[test]
fn an_assignment_cuts_nothing_and_the_function_that_its_error_names_does() {
    let world = world("CREATE TABLE pay (id int PRIMARY KEY, iban text, amount numeric(9, 3), at timestamp)");
    let _capture = world.capture();
    let target = world.target(Engine::Postgres);
    target.run("CREATE TABLE pay (id int PRIMARY KEY, account varchar(8), total numeric(5, 1), day date)");
    world.source.run("INSERT INTO pay VALUES (1, 'XX00123456789', 9.999, '2026-03-04 05:06:07')");
    let mut assignments = [("account", "iban".to_owned()), ("total", "amount".into()), ("day", "at".into())];
    let file = |assignments: &[(&str, String)]| {
        let list: String = assignments.iter().map(|(column, value)| format!(", {column} = {value}")).collect();
        world.sink_with(&target, &format!("MAP S.pay, TARGET T.pay, COLMAP (id = id{list});"))
    };
    for at in 0..assignments.len() {
        let column = format!("column {}", assignments[at].0);
        let error = world.run(&["sink", &file(&assignments)]).expect(1, &["[value-does-not-fit]", &column]).all;
        assert_lacks(&error, &["XX00", "9.999"]);
        let function = error.split_once("assign it ").unwrap().1.lines().next().unwrap();
        assignments[at].1 = function.replace("value", &assignments[at].1);
    }
    let _sink = world.sink(&file(&assignments));
    assert_eq!(target.text("SELECT * FROM pay"), "1|XX001234|9.9|2026-03-04");
}

#[test]
fn a_rule_that_needs_a_value_which_the_log_lacks_stops_and_its_remedy_works() {
    let world = world(
        "CREATE TABLE docs (id int PRIMARY KEY, title text, body text); ALTER TABLE docs ALTER body SET STORAGE EXTERNAL;
         INSERT INTO docs VALUES (1, 'a', repeat('x', 9000))",
    );
    let _capture = world.capture();
    let options = ["COLMAP (id = id, title = @STRCAT(title, body))", "WHERE (title <> '' AND body > 'b')"];
    let sinks = options.map(|option| {
        let target = world.target(Engine::Postgres);
        let source = &world.source.url;
        let rules = format!("SOURCEDB {source}\nCREATETABLES\nINITIALLOAD\nMAP S.docs, TARGET T.docs, {option};");
        let group = world.sink_with(&target, &rules);
        (world.sink(&group), group, target)
    });
    world.source.run("UPDATE docs SET title = 'b'");
    let remedy = r#"ALTER TABLE "public"."docs" REPLICA IDENTITY FULL;"#;
    let stopped = sinks.map(|(sink, group, target)| {
        sink.finish().expect(1, &["needs column body, which the log lacks", remedy, "strait load"]);
        (group, target)
    });
    world.source.run(remedy);
    for (group, target) in stopped {
        world.run(&["load", &group, "public.docs"]).expect_status(0);
        let _sink = world.sink(&group);
        assert_eq!(target.text("SELECT left(title, 1) FROM docs"), "b");
    }
}

#[test]
fn a_second_replicate_stands_by_and_takes_over() {
    let world = world(&format!("{NOTES} CREATE TABLE others (id int PRIMARY KEY)"));
    let (target, first) = following(&world, Engine::Postgres);
    let mut second = world.replicate(&[&target]);
    second.await_log("another process is running this sink");
    world.source.run("INSERT INTO notes VALUES (3, ''); INSERT INTO others VALUES (3)");
    world.wait();
    assert_eq!(target.text("SELECT n.xmin = o.xmin FROM notes n JOIN others o USING (id)"), "t");
    first.stop();
    world.source.run("DELETE FROM others");
    second.await_log("applying stream");
    assert_caught_up(&world, &world.name, &target);
}

#[test]
fn with_no_ddl_a_lagging_sink_goes_by_the_name_that_a_table_had_at_the_time() {
    let tables = "CREATE TABLE live (id int PRIMARY KEY); CREATE TABLE old (id int PRIMARY KEY)";
    let world = source_on(Engine::MySql, &Stack::shared(), "CREATE TABLE live (id int PRIMARY KEY)");
    let _capture = world.capture();
    let target = world.target(Engine::Postgres);
    target.run(tables);
    let group = world.sink_file(&target, "");
    world.sink(&group).stop();
    world.source.run("INSERT INTO live VALUES (1); RENAME TABLE live TO old");
    world.wait_for("ext");
    world.source.run("INSERT INTO old VALUES (2)");
    world.run(&["sink", &group]).expect(1, &["[load-needed]", "it had another name before"]);
    world.run(&["load", &group, "old"]).expect_status(0);
    let _sink = world.sink(&group);
    assert_eq!(["live", "old"].map(|table| target.text(&format!("SELECT id FROM {table} ORDER BY id"))), ["1", "1\n2"]);
}
