//! The one broker of all the races.
//!
//! Java compiles a request's code only after thousands of them, and a backlog makes few. So a new broker would spend a seventh
//! of the machine on compiling, in every run, which one in production does not.

use super::Arena;
use super::contenders::STRAIT;
use super::workloads::PGBENCH;
use std::sync::{Arc, Mutex, PoisonError};
use strait_test_support::Stack;

const WARMING_RUNS: u32 = 4;

static BROKER: Mutex<Option<Arc<Stack>>> = Mutex::new(None);

pub(super) fn warm() -> Arc<Stack> {
    BROKER.lock().unwrap().get_or_insert_with(start).clone()
}

fn start() -> Arc<Stack> {
    let broker = Stack::private_with(&["kafka"], vec![("STRAIT_STACK_JIT", "4".into())]);
    eprintln!("Warming the broker up.");
    let mut arena = Arena::with_broker(&PGBENCH, broker.clone());
    let mut strait = arena.strait(STRAIT, Some(arena.target()), "");
    for _ in 0..WARMING_RUNS {
        arena.probe(&mut strait);
    }
    broker
}

/// Stops the broker when dropped, if one has been started.
pub struct Guard;

impl Drop for Guard {
    fn drop(&mut self) {
        BROKER.lock().unwrap_or_else(PoisonError::into_inner).take();
    }
}
