//! The names of topics, consumer groups and transactional ids.

use std::collections::HashMap;
use std::fmt::Write;
use strait_schemas::{TableName, stable_hash};

/// Kafka allows 249, and the registry adds `-value`.
const LONGEST_TOPIC: usize = 240;

/// Topics that exist. Kafka takes `a_b.c` and `a.b_c` for the same one.
#[derive(Default)]
pub struct Taken(HashMap<String, String>);

impl Taken {
    pub fn add(&mut self, topic: String) {
        self.0.insert(topic.replace('.', "_"), topic);
    }

    fn collides_with(&self, topic: &str) -> bool {
        self.0.get(&topic.replace('.', "_")).is_some_and(|other| other != topic)
    }
}

#[derive(Clone, Debug)]
pub struct Names {
    prefix: String,
}

impl Names {
    pub fn new(namespace: Option<&str>) -> Self {
        Self { prefix: namespace.map(|namespace| format!("{namespace}.")).unwrap_or_default() }
    }

    /// What every name starts with. Empty with no namespace.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    pub fn stream_prefix(&self, stream: &str) -> String {
        format!("{}{stream}.", self.prefix)
    }

    pub fn commits(&self, stream: &str) -> String {
        self.stream_prefix(stream) + "_commits"
    }

    pub fn state(&self, stream: &str) -> String {
        self.stream_prefix(stream) + "_state"
    }

    pub fn schemas(&self) -> String {
        format!("{}_strait.schemas", self.prefix)
    }

    /// What every consumer group and transactional id starts with.
    pub fn client_prefix(&self) -> String {
        format!("{}strait.", self.prefix)
    }

    pub fn transactional_id(&self, stream: &str) -> String {
        self.client_prefix() + stream
    }

    pub fn sink_group(&self, sink: &str) -> String {
        self.client_prefix() + &sink.to_lowercase()
    }

    /// Each byte that Kafka forbids, and `.` and `-`, becomes `-HEX`. A name that would collide with one that is `taken`,
    /// or is too long, ends in `--` and a hash.
    pub fn table(&self, stream: &str, table: &TableName, taken: &Taken) -> String {
        let escape = |part: &str| {
            part.bytes().fold(String::new(), |mut text, byte| {
                if byte.is_ascii_alphanumeric() || byte == b'_' {
                    text.push(char::from(byte));
                } else {
                    let _ = write!(text, "-{byte:02X}");
                }
                text
            })
        };
        let mut topic = self.stream_prefix(stream) + &table.parts().map(escape).collect::<Vec<_>>().join(".");
        if taken.collides_with(&topic) || topic.len() > LONGEST_TOPIC {
            let suffix = format!("--{:016x}", stable_hash(&topic));
            topic.truncate(LONGEST_TOPIC - suffix.len());
            topic += &suffix;
        }
        topic
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn table_topics_are_legal_and_distinct() {
        let topic = |schema: &str, table: &str, others: &[&str]| {
            let mut taken = Taken::default();
            others.iter().for_each(|other| taken.add((*other).into()));
            Names::new(Some("p")).table("s", &TableName::new(schema, table), &taken)
        };
        assert_eq!(topic("public", "orders", &["p.s.public.orders"]), "p.s.public.orders");
        assert_eq!(topic("public", "a.b-é", &[]), "p.s.public.a-2Eb-2D-C3-A9");
        assert!(topic("a", "b_c", &["p.s.a_b.c"]).starts_with("p.s.a.b_c--"));
        let long = "重".repeat(21);
        assert_eq!(topic(&long, &long, &[]).len(), LONGEST_TOPIC);
        assert_ne!(topic(&long, &format!("{long}a"), &[]), topic(&long, &format!("{long}b"), &[]));
    }
}
