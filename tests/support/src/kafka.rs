use crate::{avro_fingerprint, block_on, eventually, read_avro};
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::config::FromClientConfig;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::Headers;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use std::collections::BTreeMap;
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(30);

/// A key and a value.
pub type Record = (Vec<u8>, Vec<u8>);

/// A record of a topic for consumers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Published {
    pub partition: i32,
    pub key: Option<String>,
    pub value: Option<String>,
    pub headers: BTreeMap<String, String>,
}

impl Published {
    /// Avro becomes JSON. `schema` gives one's text by its id, or by its fingerprint and the topic that has it.
    fn new(message: &impl Message, mut schema: impl FnMut(i64, Option<&str>) -> String) -> Self {
        let text = |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap();
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        let headers: BTreeMap<_, _> =
            headers.map(|header| (header.key.into(), text(header.value.unwrap_or_default()))).collect();
        let mut decode = |bytes: &[u8], fingerprint: Option<&String>| match (fingerprint, bytes.split_first_chunk()) {
            (Some(fingerprint), _) => {
                let topic = format!("{}._schemas", message.topic().split('.').next().unwrap());
                read_avro(&schema(fingerprint.parse().unwrap(), Some(&topic)), &mut &*bytes).to_string()
            }
            (None, Some((&[0, a, b, c, d], mut datum))) => {
                let payload = read_avro(&schema(u32::from_be_bytes([a, b, c, d]).into(), None), &mut datum);
                serde_json::json!({"payload": payload}).to_string()
            }
            _ => text(bytes),
        };
        Self {
            partition: message.partition(),
            key: message.key().map(|key| decode(key, None)),
            value: message.payload().map(|value| decode(value, headers.get("strait.schema"))),
            headers,
        }
    }

    /// Null for a tombstone.
    pub fn json(&self) -> serde_json::Value {
        self.value.as_deref().unwrap_or("null").parse().unwrap()
    }
}

/// A broker, as its administrator.
pub struct Kafka(pub String);

impl Kafka {
    fn client<T: FromClientConfig>(&self, settings: &[(&str, &str)]) -> T {
        let settings = settings.iter().copied().chain([("bootstrap.servers", self.0.as_str())]);
        settings.map(|(name, value)| (name.into(), value.into())).collect::<ClientConfig>().create().unwrap()
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.client(&[])
    }

    pub fn topics(&self, prefix: &str) -> Vec<String> {
        let metadata = self.client::<BaseProducer>(&[]).client().fetch_metadata(None, TIMEOUT).unwrap();
        metadata.topics().iter().map(|topic| topic.name().to_owned()).filter(|name| name.starts_with(prefix)).collect()
    }

    pub fn create_topic(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        self.create_replicated_topic(topic, partitions, 1, settings);
    }

    pub fn replicas(&self, topic: &str) -> usize {
        let metadata = self.client::<BaseProducer>(&[]).client().fetch_metadata(Some(topic), TIMEOUT).unwrap();
        metadata.topics()[0].partitions()[0].replicas().len()
    }

    pub fn settings(&self, topic: &str, names: &[&str]) -> Vec<String> {
        let found = block_on(self.admin().describe_configs(&[ResourceSpecifier::Topic(topic)], &AdminOptions::new()));
        let found = found.unwrap().remove(0).unwrap();
        names.iter().map(|name| found.get(name).unwrap().value.clone().unwrap()).collect()
    }

    pub fn create_replicated_topic(&self, topic: &str, partitions: i32, replicas: i32, settings: &[(&str, &str)]) {
        let new = settings
            .iter()
            .fold(NewTopic::new(topic, partitions, TopicReplication::Fixed(replicas)), |new, (k, v)| new.set(k, v));
        block_on(self.admin().create_topics([&new], &AdminOptions::new())).unwrap().remove(0).unwrap();
        eventually("the topic exists", || self.topics(topic).iter().any(|name| name == topic));
    }

    pub fn delete_topics(&self, prefix: &str) {
        let topics = self.topics(prefix);
        if !topics.is_empty() {
            block_on(
                self.admin()
                    .delete_topics(&topics.iter().map(String::as_str).collect::<Vec<_>>(), &AdminOptions::new()),
            )
            .unwrap();
            eventually("the topics are gone", || self.topics(prefix).is_empty());
        }
    }

    /// As retention would.
    pub fn expire_all(&self, topic: &str) {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(topic, 0, Offset::End).unwrap();
        block_on(self.admin().delete_records(&offsets, &AdminOptions::new())).unwrap();
    }

    /// As a consumer of that group would.
    pub fn commit_offset(&self, group: &str, topic: &str, offset: i64) {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(topic, 0, Offset::Offset(offset)).unwrap();
        self.client::<BaseConsumer>(&[("group.id", group)]).commit(&offsets, CommitMode::Sync).unwrap();
    }

    /// Each batch is a transaction of its own, so a marker follows it.
    pub fn write(&self, topic: &str, batches: &[Vec<Record>]) {
        let producer: BaseProducer = self.client(&[("transactional.id", &format!("test-{}", fastrand::u64(..)))]);
        producer.init_transactions(TIMEOUT).unwrap();
        for batch in batches {
            producer.begin_transaction().unwrap();
            for (key, value) in batch {
                producer.send(BaseRecord::to(topic).partition(0).key(key).payload(value)).unwrap();
            }
            producer.commit_transaction(TIMEOUT).unwrap();
        }
    }

    /// Leaves a transaction open, for as long as what this returns is kept.
    pub fn write_uncommitted(&self, topic: &str, (key, value): &Record) -> impl Sized + use<> {
        let id = format!("test-{}", fastrand::u64(..));
        let producer: BaseProducer = self.client(&[("transactional.id", &id), ("transaction.timeout.ms", "600000")]);
        producer.init_transactions(TIMEOUT).and_then(|()| producer.begin_transaction()).unwrap();
        producer.send(BaseRecord::to(topic).partition(0).key(key).payload(value)).unwrap();
        producer.flush(TIMEOUT).unwrap();
        producer
    }

    fn consumer_of(&self, topic: &str) -> BaseConsumer {
        let consumer: BaseConsumer =
            self.client(&[("group.id", "test"), ("enable.partition.eof", "true"), ("enable.auto.commit", "false")]);
        let mut assignment = TopicPartitionList::new();
        assignment
            .add_partition_offset(topic, 0, Offset::Beginning)
            .and_then(|()| consumer.assign(&assignment))
            .unwrap();
        consumer
    }

    /// Gives what says how many committed records a topic has so far.
    pub fn counter(&self, topic: &str) -> impl FnMut() -> usize + use<> {
        let consumer = self.consumer_of(topic);
        let mut count = 0;
        move || {
            count += std::iter::from_fn(|| consumer.poll(Duration::ZERO)).flatten().count();
            count
        }
    }

    /// Those in a topic, by their fingerprints. With none, those of the built-in registry, by their ids.
    fn schemas(&self, topic: Option<&str>) -> BTreeMap<i64, String> {
        let records = self.published(topic.unwrap_or("_strait.schemas")).into_iter().rev();
        let schema = |record: Published| match (topic, record.json()) {
            (Some(_), schema) => (avro_fingerprint(&schema.to_string()), schema.to_string()),
            (None, claim) => (claim["id"].as_i64().unwrap(), claim["schema"].as_str().unwrap().into()),
        };
        records.map(schema).collect()
    }

    /// The committed records, one partition after another.
    pub fn published(&self, topic: &str) -> Vec<Published> {
        let settings = [
            ("group.id", "test"),
            ("enable.partition.eof", "true"),
            ("enable.auto.commit", "false"),
            ("fetch.wait.max.ms", "1"),
        ];
        let consumer: BaseConsumer = self.client(&settings);
        let metadata = consumer.fetch_metadata(Some(topic), TIMEOUT).unwrap();
        let mut open = metadata.topics()[0].partitions().len();
        assert!(open > 0, "there is no topic {topic}");
        let mut assignment = TopicPartitionList::new();
        (0..open as i32)
            .for_each(|partition| assignment.add_partition_offset(topic, partition, Offset::Offset(0)).unwrap());
        consumer.assign(&assignment).unwrap();
        let mut records = Vec::new();
        let mut schemas = BTreeMap::new();
        let mut schema = |id, topic: Option<&str>| {
            if !schemas.contains_key(&id) {
                schemas = self.schemas(topic);
            }
            schemas[&id].clone()
        };
        while open > 0 {
            match consumer.poll(TIMEOUT).unwrap() {
                Err(KafkaError::PartitionEOF(_)) => open -= 1,
                message => records.push(Published::new(&message.unwrap(), &mut schema)),
            }
        }
        records.sort_by_key(|record| record.partition);
        records
    }

    pub fn set_partitions(&self, topic: &str, count: usize) {
        let more = NewPartitions::new(topic, count);
        block_on(self.admin().create_partitions([&more], &AdminOptions::new())).unwrap().remove(0).unwrap();
        let client = self.client::<BaseProducer>(&[]);
        let known = || client.client().fetch_metadata(Some(topic), TIMEOUT).unwrap().topics()[0].partitions().len();
        eventually("the broker has the partitions", || known() == count);
    }

    pub fn read(&self, topic: &str) -> Vec<Record> {
        let consumer = self.consumer_of(topic);
        let messages = consumer.iter().take_while(|message| !matches!(message, Err(KafkaError::PartitionEOF(_))));
        messages
            .map(Result::unwrap)
            .map(|m| (m.key().unwrap_or_default().to_vec(), m.payload().unwrap_or_default().to_vec()))
            .collect()
    }
}
