//! What `store.rs` says of a store, on each of them. The Kafka is the local stack's.

use std::collections::BTreeMap;
use std::sync::mpsc;
use strait_bus::store::{FetchRequest, Fetcher, Heard, Isolation, Producer, Store};
use strait_bus::{Bus, Purpose};
use strait_params::BusSettings;
use strait_runtime::Code;
use strait_runtime::process::unique_id;
use strait_test_support::{Stack, eventually};
use tempfile::TempDir;

/// A store with a topic of each kind.
struct Rig {
    bus: Bus,
    rows: String,
    commits: String,
    state: String,
    _home: TempDir,
}

impl Rig {
    async fn new(kafka: Option<String>) -> Self {
        let home = TempDir::new().unwrap();
        let name = unique_id();
        let bus = Bus::new(&BusSettings { kafka, home: Some(home.path().into()), ..BusSettings::default() }).unwrap();
        let [rows, commits, state] = ["rows", "commits", "state"].map(|kind| format!("c{name}.{kind}"));
        let rig = Self { bus, rows, commits, state, _home: home };
        rig.create().await;
        rig
    }

    async fn create(&self) {
        let wanted = self.topics().into_iter().zip([Purpose::Rows, Purpose::Commits, Purpose::State]);
        self.store().create(&Vec::from_iter(wanted)).await.unwrap();
    }

    fn topics(&self) -> [String; 3] {
        [&self.rows, &self.commits, &self.state].map(String::clone)
    }

    fn store(&self) -> &dyn Store {
        self.bus.store()
    }

    fn producer(&self) -> Box<dyn Producer> {
        self.store().take_over(&self.commits).unwrap()
    }

    /// Settles the rows and then a commit record, as a stream's writer does. Gives the first row's offset.
    fn stage(&self, producer: &mut dyn Producer, rows: &[&str], commit: &str) -> i64 {
        rows.iter().for_each(|row| producer.send(&self.rows, b"k", row.as_bytes(), None).unwrap());
        let offsets = producer.settle().unwrap().remove(&self.rows).unwrap();
        assert_eq!(offsets.clone().count(), rows.len());
        producer.send(&self.commits, b"k", commit.as_bytes(), Some("trace")).unwrap();
        producer.settle().unwrap();
        *offsets.start()
    }

    fn publish(&self, producer: &mut dyn Producer, rows: &[&str], commit: &str) -> i64 {
        let first = self.stage(producer, rows, commit);
        producer.commit().unwrap();
        first
    }

    fn values(&self, topic: &str) -> Vec<String> {
        let mut values = Vec::new();
        let scanned = self.store().scan(topic, None, Isolation::Committed, &mut |record| {
            values.push(String::from_utf8(record.value.unwrap().into()).unwrap());
            Ok(true)
        });
        scanned.map(|()| values).unwrap()
    }

    fn await_values(&self, topic: &str, wanted: &[&str]) {
        eventually(&format!("{topic} has {wanted:?}"), || self.values(topic) == wanted);
    }

    fn fetcher(&self) -> Box<dyn Fetcher> {
        self.store().fetcher(&FetchRequest { commits: &self.commits, start: 0, tables: 1, group: None }).unwrap()
    }
}

/// Asks until there is an answer.
fn next<T>(mut ask: impl FnMut() -> Option<T>) -> T {
    let mut answer = None;
    eventually("there is an answer", || {
        answer = ask();
        answer.is_some()
    });
    answer.unwrap()
}

async fn a_commit_shows_all_of_a_batch_and_nothing_shows_before_it(rig: &Rig) {
    let mut producer = rig.producer();
    rig.stage(&mut *producer, &["a", "b"], "one");
    assert!(rig.values(&rig.rows).is_empty() && rig.values(&rig.commits).is_empty());
    producer.commit().unwrap();
    rig.await_values(&rig.commits, &["one"]);
    rig.await_values(&rig.rows, &["a", "b"]);
}

async fn a_producer_that_was_replaced_commits_nothing(rig: &Rig) {
    let mut old = rig.producer();
    rig.publish(&mut *old, &["a"], "one");
    rig.stage(&mut *old, &["late"], "late");
    let mut new = rig.producer();
    assert!(old.commit().is_err());
    rig.publish(&mut *new, &["b"], "two");
    rig.await_values(&rig.commits, &["one", "two"]);
    rig.await_values(&rig.rows, &["a", "b"]);
}

async fn a_feed_gives_each_record_at_the_offset_of_its_receipt(rig: &Rig) {
    let mut producer = rig.producer();
    let mut fetcher = rig.fetcher();
    let rows: Vec<_> = (0..3000).map(|n| format!("{n:0200}")).collect();
    rig.publish(&mut *producer, &["earlier"], "one");
    let first = rig.publish(&mut *producer, &Vec::from_iter(rows.iter().map(String::as_str)), "two");
    for wanted in ["one", "two"] {
        let commit = next(|| fetcher.next_commit(true).unwrap());
        assert_eq!((&*commit.value, commit.trace.as_deref()), (wanted.as_bytes(), Some(&b"trace"[..])));
    }
    assert!(fetcher.next_commit(true).unwrap().is_none());
    fetcher.want(&[(&rig.rows, first + 1000)]).unwrap();
    for (offset, wanted) in (first..).zip(&rows).skip(1000) {
        let row = next(|| fetcher.next_row(&rig.rows, first + 2999).unwrap());
        assert_eq!((row.offset, &*row.value), (offset, wanted.as_bytes()));
    }
}

async fn a_trimmed_record_is_a_gap_and_is_never_passed_over(rig: &Rig) {
    let first = rig.publish(&mut *rig.producer(), &["a", "b", "c"], "one");
    rig.await_values(&rig.rows, &["a", "b", "c"]);
    rig.store().trim(&BTreeMap::from([(rig.rows.clone(), first + 2)])).await.unwrap();
    assert_eq!((rig.store().offsets(&rig.rows).unwrap().start, rig.values(&rig.rows)), (first + 2, vec!["c".into()]));
    let mut fetcher = rig.fetcher();
    fetcher.want(&[(&rig.rows, first)]).unwrap();
    let outcome = next(|| fetcher.next_row(&rig.rows, first + 2).transpose());
    assert_eq!(outcome.err().map(|error| error.code), Some(Code::StreamGap));
}

async fn a_state_topic_ends_with_the_latest_value_of_each_key(rig: &Rig) {
    let (heard, hearing) = mpsc::channel();
    let watcher = move |news: Heard<'_>| match news {
        Heard::Record(record) => heard.send((record.key.to_vec(), record.value.map(<[u8]>::to_vec))).is_ok(),
        _ => true,
    };
    rig.store().watch(&rig.state, 0, Isolation::Committed, Box::new(watcher)).unwrap();
    for (key, value) in [("a", Some("1")), ("b", Some("2")), ("a", Some("3")), ("b", None)] {
        rig.store().append(&rig.state, vec![(key.into(), value.map(Vec::from))]).await.unwrap();
    }
    let mut producer = rig.producer();
    producer.send(&rig.state, b"c", b"4", None).unwrap();
    producer.settle().and_then(|_| producer.commit()).unwrap();
    let wanted =
        BTreeMap::from([(b"a".into(), Some(b"3".into())), (b"b".into(), None), (b"c".into(), Some(b"4".into()))]);
    let mut watched = BTreeMap::<Vec<u8>, Option<Vec<u8>>>::new();
    eventually("the watcher has heard it all", || {
        watched.extend(hearing.try_iter());
        watched == wanted
    });
    let mut scanned = BTreeMap::new();
    let scan = rig.store().scan(&rig.state, None, Isolation::Committed, &mut |record| {
        scanned.insert(record.key.to_vec(), record.value.map(<[u8]>::to_vec));
        Ok(true)
    });
    assert_eq!(scan.map(|()| scanned).unwrap(), wanted);
}

async fn making_a_topic_again_keeps_it_and_deleting_removes_it(rig: &Rig) {
    rig.publish(&mut *rig.producer(), &["a"], "one");
    rig.create().await;
    rig.await_values(&rig.rows, &["a"]);
    rig.store().delete(std::slice::from_ref(&rig.rows)).await.unwrap();
    eventually("it is gone", || !rig.store().has_topic(&rig.rows).unwrap());
    let topics = rig.store().topics().await.unwrap();
    assert!(topics.contains(&rig.commits) && !topics.contains(&rig.rows));
}

async fn a_copier_leaves_no_gap_between_offsets(rig: &Rig) {
    let mut copier = rig.store().copier().unwrap();
    assert_eq!([rig.publish(&mut *copier, &["a", "b"], "one"), rig.publish(&mut *copier, &["c"], "two")], [0, 2]);
    assert_eq!(rig.store().offsets(&rig.commits).unwrap(), 0..2);
}

macro_rules! on_both_stores {
    ($($test:ident),*) => {$(
        mod $test {
            use super::*;

            async fn run(kafka: Option<String>) {
                let rig = Rig::new(kafka).await;
                $test(&rig).await;
                rig.store().delete(&rig.topics()).await.unwrap();
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn local() {
                run(None).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn kafka() {
                run(Some(Stack::shared().setting("STRAIT_KAFKA").into())).await;
            }
        }
    )*};
}

on_both_stores!(
    a_commit_shows_all_of_a_batch_and_nothing_shows_before_it,
    a_producer_that_was_replaced_commits_nothing,
    a_feed_gives_each_record_at_the_offset_of_its_receipt,
    a_trimmed_record_is_a_gap_and_is_never_passed_over,
    a_state_topic_ends_with_the_latest_value_of_each_key,
    making_a_topic_again_keeps_it_and_deleting_removes_it,
    a_copier_leaves_no_gap_between_offsets
);
