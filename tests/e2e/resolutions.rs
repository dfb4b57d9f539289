//! COMPARECOLS and RESOLVECONFLICT.

use crate::{ENGINES, world};
use strait_test_support::assert_has;

/// A table's options, what the target does, what the source then does, and the rows that this leaves.
/// Each table begins as `1|10|5|a` in `id`, `n`, `at` and `body`.
const CASES: &[[&str; 4]] = &[
    [
        "(UPDATEROWEXISTS, (DEFAULT, USEMAX (at)))",
        "UPDATE ? SET at = 7, body = 't'",
        "UPDATE ? SET at = 8, body = 's'",
        "1|10|8|s",
    ],
    [
        "(UPDATEROWEXISTS, (DEFAULT, USEMAX (at)))",
        "UPDATE ? SET at = 7, body = 't'",
        "UPDATE ? SET at = 7, body = 's'",
        "1|10|7|t",
    ],
    [
        "(UPDATEROWEXISTS, (DEFAULT, USEMAXEQ (at)))",
        "UPDATE ? SET at = 7, body = 't'",
        "UPDATE ? SET at = 7, body = 's'",
        "1|10|7|s",
    ],
    [
        "(UPDATEROWEXISTS, (DEFAULT, USEMIN (at)))",
        "UPDATE ? SET at = 7, body = 't'",
        "UPDATE ? SET at = 8, body = 's'",
        "1|10|7|t",
    ],
    [
        "(UPDATEROWEXISTS, (DEFAULT, USEMINEQ (at)))",
        "UPDATE ? SET at = 7, body = 't'",
        "UPDATE ? SET at = 7, body = 's'",
        "1|10|7|s",
    ],
    [
        "(UPDATEROWEXISTS, (sums, USEDELTA, COLS (n)), (DEFAULT, IGNORE))",
        "UPDATE ? SET n = 2147483640",
        "UPDATE ? SET n = 12",
        "1|2147483642|5|a",
    ],
    ["(UPDATEROWEXISTS, (DEFAULT, OVERWRITE))", "UPDATE ? SET body = 'A'", "UPDATE ? SET n = 11", "1|11|5|a"],
    ["(UPDATEROWEXISTS, (DEFAULT, IGNORE))", "UPDATE ? SET body = 'a '", "UPDATE ? SET n = 11", "1|10|5|a "],
    ["(UPDATEROWEXISTS, (DEFAULT, DISCARD))", "UPDATE ? SET body = NULL", "UPDATE ? SET n = 11", "1|10|5|NULL"],
    [
        "(UPDATEROWEXISTS, (sums, USEDELTA, COLS (n)), (DEFAULT, USEMAX (at)))",
        "UPDATE ? SET n = n + 100, at = 9, body = 't'",
        "UPDATE ? SET n = n - 3, at = 6, body = 's'",
        "1|107|9|t",
    ],
    [
        "(INSERTROWEXISTS, (DEFAULT, USEMAX (at)))",
        "INSERT INTO ? VALUES (2, 0, 1, 't')",
        "INSERT INTO ? VALUES (2, 1, 2, 's')",
        "1|10|5|a\n2|1|2|s",
    ],
    [
        "(INSERTROWEXISTS, (DEFAULT, IGNORE))",
        "INSERT INTO ? VALUES (2, 0, 1, 't')",
        "INSERT INTO ? VALUES (2, 1, 2, 's')",
        "1|10|5|a\n2|0|1|t",
    ],
    ["(UPDATEROWMISSING, (DEFAULT, OVERWRITE))", "DELETE FROM ?", "UPDATE ? SET n = 11", "1|11|5|a"],
    ["(UPDATEROWMISSING, (DEFAULT, IGNORE))", "DELETE FROM ?", "UPDATE ? SET n = 11", ""],
    ["(DELETEROWEXISTS, (DEFAULT, OVERWRITE))", "UPDATE ? SET n = 0", "DELETE FROM ?", ""],
    ["(DELETEROWEXISTS, (DEFAULT, IGNORE))", "UPDATE ? SET n = 0", "DELETE FROM ?", "1|0|5|a"],
    ["(DELETEROWMISSING, (DEFAULT, DISCARD))", "DELETE FROM ?", "DELETE FROM ?", ""],
];

fn table(name: &str) -> String {
    format!(
        "CREATE TABLE {name} (id int PRIMARY KEY, n int, at int, body varchar(9)); ALTER TABLE {name} REPLICA IDENTITY FULL;
         INSERT INTO {name} VALUES (1, 10, 5, 'a');"
    )
}

#[test]
fn each_resolution_leaves_its_row_and_is_counted_and_logged() {
    let cases = || CASES.iter().enumerate().map(|(number, case)| (format!("c{number:02}"), case));
    for engine in ENGINES {
        let world = world(&cases().map(|(name, _)| table(&name)).collect::<String>());
        let _capture = world.capture();
        let target = world.target(engine);
        let compare = "COMPARECOLS (ON UPDATE ALL, ON DELETE ALL)";
        let maps: String = cases()
            .map(|(name, [rule, ..])| format!("MAP S.{name}, TARGET T.*, {compare}, RESOLVECONFLICT {rule};\n"))
            .collect();
        let group =
            world.sink_with(&target, &format!("SOURCEDB {}\nCREATETABLES\nINITIALLOAD\n{maps}", world.source.url));
        let sink = world.sink(&group);
        for (name, [_, there, here, _]) in cases() {
            target.run(&there.replace('?', &name));
            world.source.run(&format!("{}; INSERT INTO {name} VALUES (9, 0, 0, 'calm')", here.replace('?', &name)));
            world.source.run(&format!("UPDATE {name} SET n = 1 WHERE id = 9"));
        }
        world.wait_for(&group);
        let status = world.status(&group);
        let log = sink.log();
        for (number, (name, [rule, .., rows])) in cases().enumerate() {
            assert_eq!(target.text(&format!("SELECT * FROM {name} WHERE id < 9 ORDER BY id")), *rows, "{rule}");
            assert_eq!(target.number(&format!("SELECT n FROM {name} WHERE id = 9")), 1);
            assert_eq!(status["tables"][number]["conflicts"], 1, "{rule}");
            assert_eq!(status["tables"][number]["discards"], i32::from(rule.contains("DISCARD")), "{rule}");
            assert_eq!(
                log.lines().filter(|line| line.contains(&format!(".{name}")) && line.contains("resolved")).count(),
                1,
                "{log}"
            );
        }
    }
}

#[test]
fn a_conflict_with_no_resolution_stops_the_sink_and_old_rows_must_be_logged() {
    let world = world(&format!("{} CREATE TABLE keyed (id int PRIMARY KEY, n int);", table("t")));
    let _capture = world.capture();
    let target = world.target(ENGINES[0]);
    let file = |tables: &str| {
        let map = format!("MAP S.{tables}, TARGET T.*, COMPARECOLS (ON UPDATE KEYINCLUDING (n));");
        world.sink_with(&target, &format!("SOURCEDB {}\nCREATETABLES\nINITIALLOAD\n{map}", world.source.url))
    };
    assert_has(&world.run(&["sink", &file("*")]).all, &["public.keyed", "REPLICA IDENTITY FULL"]);
    let sink = world.sink(&file("t"));
    target.run("UPDATE t SET body = 'not looked at'::varchar(9)");
    world.source.run("UPDATE t SET n = 11");
    world.wait_for(&file("t"));
    world.run(&["load", &file("t")]).expect(2, &["others write to it", "--overwrite"]);
    target.run("UPDATE t SET n = 0");
    world.source.run("UPDATE t SET n = 12");
    sink.finish().expect(1, &["[missing-row]", "RESOLVECONFLICT (UPDATEROWEXISTS"]);
    assert_eq!(target.text("SELECT * FROM t"), "1|0|5|a");
}
