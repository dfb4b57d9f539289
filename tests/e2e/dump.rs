//! `strait dump`.

use crate::{NOTES, world};
use serde_json::Value;

#[test]
fn it_seeks_filters_counts_and_follows() {
    let world = world(&format!("{NOTES} CREATE TABLE lines (id int, line int, PRIMARY KEY (id, line));"));
    let _capture = world.capture();
    for sql in [
        "INSERT INTO notes VALUES (3, 'three')",
        "INSERT INTO lines VALUES (3, 1), (3, 2)",
        "UPDATE notes SET id = 4 WHERE id = 3",
        "DELETE FROM notes WHERE id = 1",
    ] {
        world.source.run(sql);
        world.wait_for("ext");
    }
    let dump = |options: &[&str]| -> Vec<Value> {
        let output = world.run(&[&["dump", &world.name, "--json"], options].concat()).expect_status(0);
        output.stdout.lines().map(|line| line.parse().unwrap()).collect()
    };
    let all = dump(&[]);
    let csn = |at: usize| all[at]["csn"].to_string();
    let time = |at: usize| all[at]["committed"].as_str().unwrap();
    let cases: [(&[&str], &[usize]); 9] = [
        (&[], &[0, 1, 2, 3, 4]),
        (&["--from-csn", &csn(1), "--to-csn", &csn(3)], &[1, 2, 3]),
        (&["--since", time(3)], &[3, 4]),
        (&["--since", "1d", "--until", time(1)], &[0, 1, 2]),
        (&["--tables", "lin*"], &[1, 2]),
        (&["--op", "update,DELETE"], &[3, 4]),
        (&["--key", "3", "--tables", "public.notes"], &[0, 3]),
        (&["--key", "line=2"], &[2]),
        (&["--from-csn", "9000000000000000"], &[]),
    ];
    for (options, wanted) in cases {
        assert_eq!(dump(options), wanted.iter().map(|at| all[*at].clone()).collect::<Vec<_>>(), "{options:?}");
    }
    assert_eq!(dump(&["--count", "--op", "insert"])[0]["total"], 3);
    world.run(&["dump", &world.name, "--since", "teatime"]).expect(2, &["an age such as 10m"]);

    let mut following = world.start(&["dump", &world.name, "--follow", "--tables", "later,notes"]);
    following.await_log("delete public.notes (id=1)");
    world.source.run("CREATE TABLE later (id int PRIMARY KEY)");
    world.await_status("ext", "public.later");
    world.source.run("INSERT INTO later VALUES (7)");
    following.await_log("insert public.later (id=7)");
    assert_eq!(following.log().matches("delete public.notes").count(), 1);
}
