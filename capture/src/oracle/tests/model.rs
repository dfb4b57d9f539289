//! Random transactions on two threads, with a crash at any step.

use super::bench::{Bench, change, insert, mark, undo, xid};
use crate::oracle::row::{RedoRow, Xid, code};

/// An open transaction: for each change, what it would publish and the row that undoes it.
struct Open {
    xid: Xid,
    thread: usize,
    is_private: bool,
    changes: Vec<(String, RedoRow)>,
}

fn some_change(random: &mut fastrand::Rng, number: u32) -> (RedoRow, String, RedoRow) {
    // Few rows, so that a transaction often changes one twice.
    let key = random.u32(1..4);
    let text = format!("é{number}{}", "x".repeat(random.usize(..80)));
    let row_id = format!("row{key}");
    let condition = format!(r#"where "K" = '{key}'"#);
    match random.u8(..3) {
        0 => (
            insert(key, &text),
            format!("c {key}|{text}|NULL"),
            undo(r#"delete from "S"."T" where ROWID = 'x'"#, &row_id),
        ),
        1 => (
            change(&format!(r#"update "S"."T" set "V" = '{text}' {condition}"#), &row_id),
            format!("u {key}|{text}|(absent)"),
            undo(r#"update "S"."T" set "V" = 'old'"#, &row_id),
        ),
        _ => (
            change(&format!(r#"delete from "S"."T" {condition} and "V" = '{text}'"#), &row_id),
            format!("d {key}|{text}|(absent)"),
            RedoRow { is_undo: true, ..insert(key, &text) },
        ),
    }
}

/// Gives how many changes were published, and how many crashes there were.
fn run(seed: u64) -> (usize, usize) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut bench = Bench::new(2);
    let mut open = Vec::<Open>::new();
    let mut committed = Vec::<(i64, _, _)>::new();
    let mut crashes = 0;
    let begins_at = random.u32(..30);
    let mut began = None;
    bench.model().is_unsorted = seed.is_multiple_of(4);
    for step in 0..400 {
        if step == begins_at {
            bench.begin(None).unwrap();
            began = Some(bench.record.complete.csn);
            // A commit that shares the SCN of the beginning would be on both sides of it.
            bench.model().scn += 1;
        }
        let thread = random.usize(..2);
        let which = random.usize(..open.len().max(1));
        let mut model = bench.model();
        match (random.u8(..100), open.get_mut(which)) {
            (..10, _) | (_, None) => {
                let Some(slot) = (1..6).find(|slot| open.iter().all(|other| other.xid.slot != *slot)) else { continue };
                let new = Open {
                    xid: Xid { sequence: step, ..xid(slot) },
                    thread,
                    is_private: random.bool(),
                    changes: vec![],
                };
                // An undo segment belongs to one thread.
                let new = Open { xid: Xid { segment: thread as u32 + 1, ..new.xid }, ..new };
                model.make(thread, new.xid, mark(code::START), new.is_private);
                open.push(new);
            }
            (..50, Some(own)) => {
                let (row, text, undoing) = some_change(&mut random, step);
                if random.u8(..4) == 0 {
                    model.make_running(own.thread, own.xid, row, own.is_private);
                } else {
                    model.make(own.thread, own.xid, row, own.is_private);
                }
                own.changes.push((text, undoing));
            }
            (..54, Some(own)) => {
                for (_, row) in own.changes.split_off(random.usize(..=own.changes.len())).into_iter().rev() {
                    let sequence = if random.bool() { u32::MAX } else { own.xid.sequence };
                    model.make(own.thread, Xid { sequence, ..own.xid }, row, own.is_private);
                }
                if random.bool() {
                    model.close_savepoint(own.thread, own.xid);
                }
            }
            (roll @ ..66, Some(_)) => {
                let own = open.swap_remove(which);
                let is_commit = roll >= 56;
                // Straight after another commit, it may share that one's SCN.
                model.scn -=
                    i64::from(committed.last().is_some_and(|(scn, ..)| *scn == model.scn) && random.u8(..4) > 0);
                let xid = if is_commit || random.bool() { own.xid } else { own.xid.partial() };
                model.make(own.thread, xid, mark(if is_commit { code::COMMIT } else { code::ROLLBACK }), false);
                committed.extend(is_commit.then_some((model.scn, own.thread, own.changes)));
            }
            (..76, _) => model.flush(thread),
            (..78, _) => model.switch(thread),
            (..80, _) => model.failure = Some([310, 1291, 1368][random.usize(..3)]),
            (roll, _) if began.is_some() => {
                drop(model);
                crashes += usize::from(roll < 85);
                bench.read(if roll < 85 { random.usize(..8) } else { usize::MAX }).unwrap();
                // Any log below the restart point may be deleted.
                let resume = bench.restart_point().resume;
                bench.model().delete_logs_before(resume);
            }
            _ => {}
        }
    }
    bench.model().settle();
    committed.sort_by_key(|(scn, thread, _)| (*scn, *thread));
    let wanted = committed.into_iter().filter(|(scn, ..)| Some(*scn) > began).flat_map(|(.., changes)| changes);
    let wanted: Vec<_> = wanted.map(|(text, _)| text).collect();
    assert_eq!(
        bench.drain().map_err(|error| format!("{error}, with seed {seed}")).unwrap(),
        wanted,
        "with seed {seed}"
    );
    (wanted.len(), crashes)
}

#[test]
fn what_is_published_is_what_committed_once_and_in_order() {
    let first = std::env::var("STRAIT_TEST_SEED").map_or(0, |seed| seed.parse::<u64>().unwrap() * 1000);
    let (changes, crashes) = (first..first + 300).map(run).fold((0, 0), |all, one| (all.0 + one.0, all.1 + one.1));
    assert!(changes > 10_000 && crashes > 1000, "only {changes} changes and {crashes} crashes");
}
