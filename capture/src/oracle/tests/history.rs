//! Databases that go back in time.

use super::bench::{Bench, insert};
use strait_runtime::Code;

fn assert_lost(bench: &mut Bench, why: &str) {
    bench.model().settle();
    let error = bench.drain().unwrap_err();
    assert!(error.code == Code::LogLost && error.message.contains(why), "{error}");
    assert_eq!(bench.published.len(), 0);
}

#[test]
fn a_copy_that_is_put_back_is_known_by_the_commit_that_it_lacks() {
    let mut bench = Bench::begun(1);
    bench.run([insert(1, "lost")]).unwrap();
    bench.model().restore(1, 0);
    bench.model().commit(0, 2, [insert(2, "other")]);
    bench.crash();
    assert_lost(&mut bench, "lacks the published commit");
}

#[test]
fn a_copy_that_is_put_back_is_known_by_where_it_switches_logs() {
    for switches in [false, true] {
        let mut bench = Bench::begun(1);
        bench.run([insert(1, "lost")]).unwrap();
        bench.model().switch(0);
        bench.run([]).unwrap();
        bench.model().restore(1, 0);
        bench.model().commit(0, 2, [insert(2, "other")]);
        if switches {
            bench.model().switch(0);
        }
        bench.crash();
        assert_lost(&mut bench, "log 2 of thread 1 no longer begins");
    }
}

#[test]
fn resetlogs_of_a_pluggable_database_stops_capture_only_if_it_has_captured_tables() {
    let mut bench = Bench::begun(1);
    bench.model().origins.extend([(0, 3), (4, 500)]);
    assert_eq!(bench.run([insert(1, "a")]).unwrap(), ["c 1|a|NULL"]);
    let scn = bench.model().scn;
    bench.model().origins.insert(0, scn);
    bench.model().commit(0, 2, [insert(2, "after")]);
    assert_lost(&mut bench, "pluggable database of S.T was opened with RESETLOGS");
}
