//! Topics' settings, and checking and deleting topics.

use super::Kafka;
use super::client::{Detached, PATIENCE};
use super::context::Context;
use crate::store::{MAX_EVENT_BYTES, Purpose};
use rdkafka::admin::{AdminClient, AdminOptions, AlterConfig, ConfigEntry, ConfigSource, ResourceSpecifier};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as KafkaCode};
use rdkafka::metadata::MetadataTopic;
use rdkafka::{Offset, TopicPartitionList};
use std::collections::BTreeMap;
use strait_runtime::process::blocking;
use strait_runtime::{Code, Error, Findings, Result};

pub(super) const MIN_IN_SYNC: &str = "min.insync.replicas";
pub(super) const UNCLEAN_ELECTION: &str = "unclean.leader.election.enable";
/// With three replicas, of which two must have each record, one broker can be lost and the stream goes on whole.
pub(super) const SAFE_REPLICAS: usize = 3;
pub(super) const SAFE_IN_SYNC: usize = 2;

/// The cluster, as far as this login may see it.
pub struct Layout {
    pub(super) brokers: Vec<i32>,
    /// For each topic, the number of replicas of each partition.
    pub topics: BTreeMap<String, Vec<usize>>,
}

pub(super) fn admin_options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(PATIENCE * 10)).operation_timeout(Some(PATIENCE * 9))
}

impl Kafka {
    pub(super) fn admin(&self) -> Result<Detached<AdminClient<Context>>> {
        self.client(&[], self.context()).map(Detached::new)
    }

    /// The settings that Strait gives a topic, with TOPICOPTION applied.
    pub fn topic_settings(&self, purpose: Purpose) -> BTreeMap<String, String> {
        let largest = (MAX_EVENT_BYTES + (1 << 20)).to_string();
        let forever = [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];
        let ours = match purpose {
            Purpose::Rows => [&forever[..], &[("max.message.bytes", &*largest)]].concat(),
            Purpose::Commits | Purpose::Schemas => forever.to_vec(),
            // Every batch writes here, and a start reads it all. Only closed segments are compacted, and a
            // transaction's marker stays for `delete.retention.ms` after that.
            Purpose::State => {
                vec![("cleanup.policy", "compact"), ("segment.bytes", "4194304"), ("delete.retention.ms", "300000")]
            }
        };
        let mut settings: BTreeMap<_, _> = ours.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect();
        settings.insert(UNCLEAN_ELECTION.into(), "false".into());
        for (name, value) in &self.config().topic_options {
            // What is meant for a stream's changes must not expire its state or its schemas.
            let expires = name.starts_with("retention.") || name.starts_with("segment.");
            if !(expires && matches!(purpose, Purpose::State | Purpose::Schemas)) {
                settings.insert(name.clone(), value.clone());
            }
        }
        settings
    }

    pub async fn layout(&self) -> Result<Layout> {
        let kafka = self.clone();
        blocking(move || {
            let metadata = kafka.metadata(None)?;
            let replicas = |topic: &MetadataTopic| topic.partitions().iter().map(|one| one.replicas().len()).collect();
            Ok(Layout {
                brokers: metadata.brokers().iter().map(|broker| broker.id()).collect(),
                topics: metadata.topics().iter().map(|topic| (topic.name().to_owned(), replicas(topic))).collect(),
            })
        })
        .await
    }

    /// Blocks.
    pub fn knows_topic(&self, topic: &str) -> Result<bool> {
        match self.metadata(Some(topic))?.topics().first().and_then(|found| found.error()).map(KafkaCode::from) {
            None => Ok(true),
            Some(KafkaCode::UnknownTopicOrPartition) => Ok(false),
            Some(code) => Err(self.error(format_args!("cannot describe {topic}"), &KafkaError::MetadataFetch(code))),
        }
    }

    /// Reports the topics that exist with settings under which a stream would be wrong.
    pub async fn check_topics(&self, wanted: &[(String, Purpose)], findings: &mut Findings) -> Result<()> {
        if self.config().topic_options.iter().any(|(name, _)| name == "cleanup.policy") {
            return Err(Error::new(Code::Parameters, "TOPICOPTION cleanup.policy is one that Strait must set itself")
                .remedy("remove it"));
        }
        let Layout { brokers, topics: existing } = self.layout().await?;
        let found: Vec<_> = wanted.iter().filter(|(topic, _)| existing.contains_key(topic)).collect();
        if found.is_empty() {
            return Ok(());
        }
        let resources: Vec<_> = found.iter().map(|(topic, _)| ResourceSpecifier::Topic(topic)).collect();
        let described = self.admin()?.describe_configs(&resources, &admin_options()).await;
        let described = described.map_err(|error| self.error("cannot read the topics' settings", &error))?;
        for ((topic, purpose), settings) in found.into_iter().zip(described) {
            let wrong = |message: String, fix: String| {
                Error::new(Code::KafkaSetup, format!("topic {topic} {message}")).remedy(fix)
            };
            let alter = |change: &str| format!("kafka-configs.sh --alter --topic {topic} --add-config {change}");
            let partitions = existing[topic].len();
            let replicas = existing[topic].first().copied().unwrap_or(0);
            if replicas < brokers.len().min(SAFE_REPLICAS) {
                findings.warn(format!(
                    "topics of this stream have a replication factor of {replicas} on {} brokers, so losing that many \
                     loses changes: raise it to {} with kafka-reassign-partitions.sh",
                    brokers.len(),
                    brokers.len().min(SAFE_REPLICAS)
                ));
            }
            if partitions > 1 {
                let fix = "create it anew with one partition, which keeps its changes in order".into();
                findings.error(wrong(format!("has {partitions} partitions"), fix));
            }
            let setting = |name: &str| settings.as_ref().ok()?.get(name)?.value.clone();
            let Some(policy) = setting("cleanup.policy") else {
                findings.warn("the topics' settings are unchecked, because this login lacks DescribeConfigs on them");
                continue;
            };
            if replicas > 1 && setting(UNCLEAN_ELECTION).as_deref() == Some("true") {
                let message = "may elect a leader that lacks committed records".into();
                findings.error(wrong(message, alter(&format!("{UNCLEAN_ELECTION}=false"))));
            }
            if replicas >= SAFE_REPLICAS && setting(MIN_IN_SYNC).as_deref() == Some("1") {
                findings.warn(format!(
                    "topics of this stream have {MIN_IN_SYNC}=1, so a change may be on one broker alone: set it to \
                     {SAFE_IN_SYNC} with kafka-configs.sh"
                ));
            }
            let expires =
                ["retention.ms", "retention.bytes"].iter().any(|name| setting(name).is_some_and(|v| v != "-1"));
            let expires = expires && policy.contains("delete");
            let largest = setting("max.message.bytes").and_then(|bytes| bytes.parse().ok()).unwrap_or(usize::MAX);
            match purpose {
                Purpose::State if policy != "compact" => {
                    findings.error(wrong(format!("has cleanup.policy={policy}"), alter("cleanup.policy=compact")));
                }
                Purpose::Schemas if expires => {
                    findings.error(wrong("would expire schemas".into(), alter("retention.ms=-1,retention.bytes=-1")));
                }
                Purpose::Commits | Purpose::Schemas if policy.contains("compact") => {
                    findings.error(wrong("is compacted, which loses records".into(), alter("cleanup.policy=delete")));
                }
                Purpose::Rows | Purpose::Commits if expires => findings.warn(
                    "topics of this stream expire records: a sink that falls behind their retention needs a new load",
                ),
                _ => {}
            }
            if *purpose == Purpose::Rows && largest < MAX_EVENT_BYTES {
                findings.warn(format!(
                    "topics of this stream have max.message.bytes={largest}: a larger row stops capture"
                ));
            }
        }
        Ok(())
    }

    async fn describe_topic(&self, topic: &str) -> Result<Vec<ConfigEntry>> {
        let failed = |error: KafkaError| self.error(format_args!("cannot read the settings of {topic}"), &error);
        let described = self.admin()?.describe_configs([&ResourceSpecifier::Topic(topic)], &admin_options()).await;
        let described = described.map_err(failed)?.pop().unwrap_or(Err(KafkaCode::UnknownTopicOrPartition));
        Ok(described.map_err(|code| failed(KafkaError::AdminOp(code)))?.entries)
    }

    /// The settings that a topic has, the brokers' defaults among them.
    pub async fn settings_of(&self, topic: &str) -> Result<BTreeMap<String, String>> {
        let entries = self.describe_topic(topic).await?.into_iter();
        Ok(entries.filter_map(|entry| Some((entry.name, entry.value?))).collect())
    }

    /// Changes one setting of a topic, and keeps its others.
    pub async fn set_topic_setting(&self, topic: &str, name: &str, value: &str) -> Result<()> {
        let admin = self.admin()?;
        let failed = |error: KafkaError| self.error(format_args!("cannot set {name} of {topic} to {value}"), &error);
        let entries = self.describe_topic(topic).await?;
        // What the request leaves out goes back to its default.
        let own = entries.iter().filter(|entry| entry.source == ConfigSource::DynamicTopic);
        let kept = own.filter_map(|entry| Some((&*entry.name, entry.value.as_deref()?)));
        let request =
            AlterConfig { specifier: ResourceSpecifier::Topic(topic), entries: kept.chain([(name, value)]).collect() };
        for altered in admin.alter_configs([&request], &admin_options()).await.map_err(failed)? {
            altered.map_err(|(_, code)| failed(KafkaError::AdminOp(code)))?;
        }
        Ok(())
    }

    pub async fn delete_topics(&self, topics: &[String]) -> Result<()> {
        if topics.is_empty() {
            return Ok(());
        }
        let admin = self.admin()?;
        let names = topics.iter().map(String::as_str).collect::<Vec<_>>();
        let results = admin.delete_topics(&names, &admin_options()).await;
        let results = results.map_err(|error| self.error("cannot delete topics", &error))?;
        match results.into_iter().filter_map(Result::err).find(|(_, code)| *code != KafkaCode::UnknownTopicOrPartition)
        {
            Some((topic, code)) => Err(self.error(format_args!("cannot delete {topic}"), &KafkaError::AdminOp(code))),
            None => Ok(()),
        }
    }

    /// Deletes each topic's records before its offset.
    pub async fn delete_records(&self, before: &BTreeMap<String, i64>) -> Result<()> {
        if before.is_empty() {
            return Ok(());
        }
        let admin = self.admin()?;
        let mut offsets = TopicPartitionList::new();
        let failed = |error| self.error("cannot delete old records", &error);
        for (topic, offset) in before {
            offsets.add_partition_offset(topic, 0, Offset::Offset(*offset)).map_err(failed)?;
        }
        let results = admin.delete_records(&offsets, &admin_options()).await.map_err(failed)?;
        results.elements().iter().try_for_each(|result| result.error().map_err(failed))
    }

    pub async fn delete_consumer_group(&self, group: &str) -> Result<()> {
        let admin = self.admin()?;
        let failed = |error: &KafkaError| self.error(format_args!("cannot delete consumer group {group}"), error);
        match admin.delete_groups(&[group], &admin_options()).await.map_err(|error| failed(&error))?.pop() {
            Some(Err((_, code))) if code != KafkaCode::GroupIdNotFound => Err(failed(&KafkaError::AdminOp(code))),
            _ => Ok(()),
        }
    }
}
