//! Capture against a model of Oracle's log. `bench.rs` has the model, and stands in for the publisher.

mod bench;
mod faults;
mod forms;
mod history;
mod model;
mod statements;
