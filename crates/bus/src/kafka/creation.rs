//! Makes topics that are as durable as the cluster allows, and within its limits.

use super::Kafka;
use super::client::PATIENCE;
use super::topics::{MIN_IN_SYNC, SAFE_IN_SYNC, SAFE_REPLICAS, UNCLEAN_ELECTION, admin_options};
use crate::store::Purpose;
use rdkafka::admin::{NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as KafkaCode};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use strait_runtime::process::blocking;
use strait_runtime::{Code, Error, Result};

const REPLICATION_FACTOR: &str = "replication.factor";
const LARGEST_MESSAGE: &str = "max.message.bytes";
const SEGMENT: &str = "segment.bytes";
/// The controller refuses a request that comes to over 10,000 records, and each topic, partition and setting is one.
const TOPICS_AT_ONCE: usize = 100;

/// What is given up, step by step, to a cluster that refuses a topic. Kafka has no way to ask for its policy. The values
/// are Confluent Cloud's limits, and with none the cluster's default holds. No promise rests on these settings, and
/// `check` refuses a default that allows unclean elections.
const CONCESSIONS: [&[(&str, Option<&str>)]; 3] = [
    &[(LARGEST_MESSAGE, Some("20971520")), (SEGMENT, Some("52428800")), (UNCLEAN_ELECTION, None)],
    &[(LARGEST_MESSAGE, Some("8388608"))],
    &[(LARGEST_MESSAGE, None), (SEGMENT, None)],
];

pub struct WantedTopic {
    pub name: String,
    /// With none, it gets as many as the brokers give by default.
    pub partitions: Option<i32>,
    pub settings: BTreeMap<String, String>,
}

impl WantedTopic {
    /// What TOPICOPTION has chosen stays.
    fn concede(&mut self, concessions: &[(&str, Option<&str>)], chosen: &[(String, String)]) {
        for (name, value) in concessions.iter().filter(|(name, _)| chosen.iter().all(|(own, _)| own != name)) {
            if let Some((name, _)) = self.settings.remove_entry(*name) {
                self.settings.extend(value.map(|value| (name, value.into())));
            }
        }
    }

    fn request(&self) -> Result<NewTopic<'_>> {
        let copies = self.settings[REPLICATION_FACTOR].parse().map_err(Error::internal)?;
        let request = NewTopic::new(&self.name, self.partitions.unwrap_or(-1), TopicReplication::Fixed(copies));
        let settings = self.settings.iter().filter(|(name, _)| *name != REPLICATION_FACTOR);
        Ok(settings.fold(request, |request, (name, value)| request.set(name, value)))
    }
}

impl Kafka {
    /// The replicas, and the replicas in sync, that make a topic as durable as the cluster allows. It never gives
    /// less than the brokers' own defaults, where this login may read those.
    pub async fn durability(&self) -> Result<BTreeMap<String, String>> {
        let layout = self.layout().await?;
        let mut defaults = None;
        if let [first, _, ..] = layout.brokers[..] {
            let described = self.admin()?.describe_configs(&[ResourceSpecifier::Broker(first)], &admin_options()).await;
            defaults = described.map_err(|error| self.error("cannot read the brokers' settings", &error))?.pop();
        }
        let default = |name: &str| defaults.as_ref()?.as_ref().ok()?.get(name)?.value.as_ref()?.parse::<usize>().ok();
        // A broker that is down is not listed, but the topics that it has a share in show it.
        let most = layout.topics.values().flatten().copied().fold(layout.brokers.len(), usize::max);
        let possible = most.min(SAFE_REPLICAS).max(default("default.replication.factor").unwrap_or(1));
        let chosen = self.config().topic_options.iter().rfind(|(name, _)| name == REPLICATION_FACTOR);
        let malformed = |_| Error::new(Code::Parameters, "TOPICOPTION replication.factor takes a number");
        let replicas =
            chosen.map_or(Ok(possible), |(_, number)| number.parse::<u8>().map(usize::from).map_err(malformed))?;
        let mut settings = BTreeMap::from([(REPLICATION_FACTOR.to_owned(), replicas.to_string())]);
        if replicas >= SAFE_REPLICAS {
            settings.insert(MIN_IN_SYNC.into(), default(MIN_IN_SYNC).unwrap_or(0).max(SAFE_IN_SYNC).to_string());
        }
        Ok(settings)
    }

    pub async fn create_topics(&self, wanted: &[(String, Purpose)]) -> Result<()> {
        let topic = |(name, purpose): &(String, Purpose)| WantedTopic {
            name: name.clone(),
            partitions: Some(1),
            settings: self.topic_settings(*purpose),
        };
        self.create_missing(wanted.iter().map(topic).collect()).await
    }

    /// Topics that are made beforehand need no right to create.
    pub async fn create_missing(&self, mut missing: Vec<WantedTopic>) -> Result<()> {
        let existing = self.layout().await?.topics;
        missing.retain(|topic| !existing.contains_key(&topic.name));
        if missing.is_empty() {
            return Ok(());
        }
        let durability = self.durability().await?;
        for WantedTopic { settings, .. } in &mut missing {
            *settings = durability.clone().into_iter().chain(std::mem::take(settings)).collect();
        }
        let admin = self.admin()?;
        let mut concessions = CONCESSIONS.into_iter();
        let mut rest = &mut missing[..];
        while !rest.is_empty() {
            let count = rest.len().min(TOPICS_AT_ONCE);
            let requests = rest[..count].iter().map(WantedTopic::request).collect::<Result<Vec<_>>>()?;
            let results = admin.create_topics(&requests, &admin_options()).await;
            let results = results.map_err(|error| self.error("cannot create topics", &error))?;
            let mut refusals = results.into_iter().filter_map(Result::err);
            let Some((topic, code)) = refusals.find(|(_, code)| *code != KafkaCode::TopicAlreadyExists) else {
                self.await_leader(&rest[count - 1].name).await?;
                rest = &mut rest[count..];
                continue;
            };
            let is_of_settings = matches!(code, KafkaCode::PolicyViolation | KafkaCode::InvalidConfig);
            let Some(concessions) = concessions.next().filter(|_| is_of_settings) else {
                return Err(self.error(format_args!("cannot create topic {topic}"), &KafkaError::AdminOp(code)));
            };
            rest.iter_mut().for_each(|topic| topic.concede(concessions, &self.config().topic_options));
        }
        Ok(())
    }

    /// A broker serves a topic a while after the controller has made it, and the longer the more topics it is making.
    async fn await_leader(&self, topic: &str) -> Result<()> {
        let kafka = self.clone();
        let topic = topic.to_owned();
        let started = Instant::now();
        blocking(move || {
            while !kafka.knows_topic(&topic)? && started.elapsed() < PATIENCE {
                std::thread::sleep(Duration::from_millis(20));
            }
            while let Err(error) = kafka.watermarks(&topic, 0) {
                if !error.is_retryable() || started.elapsed() > PATIENCE * 10 {
                    return Err(error);
                }
            }
            Ok(())
        })
        .await
    }
}
