//! Making topics, and telling whose they are.

use super::checkpoints::{Changes, CheckpointTopic, TopicNote};
use super::cluster::Cluster;
use super::scan::Extent;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use strait_bus::Purpose;
use strait_bus::kafka::WantedTopic;
use strait_runtime::process::blocking;
use strait_runtime::{Code, Error, Result};
use strait_schemas::{TableDef, TableName};

const POLICY: &str = "cleanup.policy";

/// Kafka compacts only records that have a key.
fn policy_for(def: &TableDef) -> &'static str {
    if def.key.is_empty() { "delete" } else { "compact" }
}

/// By topic, its number of partitions.
pub async fn partitions(cluster: &Cluster) -> Result<BTreeMap<String, usize>> {
    Ok(cluster.kafka.layout().await?.topics.into_iter().map(|(topic, partitions)| (topic, partitions.len())).collect())
}

/// A stream names its topics as a sink does, so the two must not share a prefix on one cluster.
fn is_stream(cluster: &Cluster, prefix: &str, existing: &BTreeMap<String, usize>) -> bool {
    existing.contains_key(&format!("{prefix}._state"))
        || (cluster.settings.is_beside_stream && prefix == cluster.stream)
}

pub fn refuse_stream(cluster: &Cluster, existing: &BTreeMap<String, usize>) -> Result<()> {
    let prefix = &cluster.settings.prefix;
    if is_stream(cluster, prefix, existing) {
        let message =
            format!("the topics {prefix}.* on {} belong to the stream of that name", cluster.kafka.config().place());
        return Err(Error::new(Code::NameTaken, message)
            .remedy(format!("end the URL in another prefix, such as /{prefix}-rows")));
    }
    Ok(())
}

/// Refuses a topic that is no longer as its records were written for.
pub fn check_note(cluster: &Cluster, topic: &str, note: &TopicNote, partitions: usize) -> Result<()> {
    let anew = "or delete that topic, which is then made and loaded anew";
    let format = cluster.settings.format_name();
    if note.format != format {
        let message = format!("topic {topic} holds {}, and its readers would not expect {format}", note.format);
        return Err(Error::new(Code::TargetSetup, message)
            .remedy(format!("put the URL's options back, or choose another prefix, {anew}")));
    }
    if note.partitions != partitions {
        let message = format!(
            "topic {topic} has {partitions} partitions, and had {}, so a key's later records would not follow its earlier ones",
            note.partitions
        );
        return Err(Error::new(Code::TargetSetup, message)
            .remedy(format!("choose another prefix, {anew} with ?partitions={partitions}")));
    }
    Ok(())
}

/// A truncate or a load of one sink would end the other's rows. A handler ends none.
pub async fn refuse_shared(
    cluster: &Arc<Cluster>,
    existing: &BTreeMap<String, usize>,
    names: &[TableName],
) -> Result<()> {
    let neighbours = existing.keys().filter_map(|topic| Some((topic, cluster.neighbour_of(topic)?)));
    for (topic, sink) in neighbours.filter(|_| cluster.settings.handler.is_none()) {
        let checkpoints = CheckpointTopic::new(cluster.clone(), topic.clone())?;
        let theirs: BTreeSet<_> = blocking(move || {
            Ok(checkpoints.read()?.checkpoints(&Changes::new()).map(|row| row.target_table.clone()).collect())
        })
        .await?;
        if let Some(name) = names.iter().find(|name| theirs.contains(&name.to_string())) {
            let message = format!("topic {} belongs to the sink {sink}", cluster.settings.topic_of(name));
            return Err(Error::new(Code::NameTaken, message).remedy(format!(
                "end the URL in another prefix, or leave that table out. If that sink is gone, delete the topic {topic}"
            )));
        }
    }
    Ok(())
}

/// A topic that forgets a row would pass for one that never had it.
async fn check_keeps_rows(cluster: &Cluster, topic: &str, def: &TableDef) -> Result<()> {
    let settings = cluster.kafka.settings_of(topic).await?;
    let policy = settings.get(POLICY).map_or("", String::as_str);
    let is_limited =
        ["retention.ms", "retention.bytes"].iter().any(|name| settings.get(*name).is_none_or(|limit| limit != "-1"));
    let why = if policy.contains("compact") && def.key.is_empty() {
        "is compacted, and its table has no key"
    } else if policy != "compact" && is_limited {
        "would expire its rows"
    } else {
        return Ok(());
    };
    Err(Error::new(Code::TargetSetup, format!("topic {topic} is there already, and {why}")).remedy(format!(
        "kafka-configs.sh --alter --topic {topic} --add-config {POLICY}={},retention.ms=-1,retention.bytes=-1",
        policy_for(def)
    )))
}

/// For a topic that the sink has no note of. One that was made beforehand will do, if it is empty and keeps its rows.
pub async fn refuse_unfit(cluster: &Arc<Cluster>, topic: &str, def: &TableDef) -> Result<()> {
    if cluster.settings.handler.is_some() {
        return Ok(());
    }
    let existing = partitions(cluster).await?;
    let folded = topic.replace('.', "_");
    if let Some(twin) = existing.keys().find(|other| *other != topic && other.replace('.', "_") == folded) {
        let message = format!("Kafka allows no topic {topic} beside {twin}, since it takes . and _ for the same");
        return Err(
            Error::new(Code::NameTaken, message).remedy("give that table's MAP another TARGET, or leave it out")
        );
    }
    let Some(&count) = existing.get(topic) else { return Ok(()) };
    let taken = Error::new(
        Code::NameTaken,
        format!("topic {topic} holds records that this sink has no checkpoint for"),
    )
    .remedy("end the URL in another prefix, or leave that table out. Or delete that topic, which is then loaded anew");
    let (own_cluster, own_topic) = (cluster.clone(), topic.to_owned());
    blocking(move || Extent::now(&own_cluster, &own_topic, count)?.read(&own_cluster, |_| Err(taken.clone()))).await?;
    check_keeps_rows(cluster, topic, def).await
}

/// Gives the note that makes the topic this sink's.
pub async fn create(cluster: &Arc<Cluster>, topic: &str, def: &TableDef) -> Result<TopicNote> {
    let note =
        TopicNote { format: cluster.settings.format_name(), partitions: 0, def: def.clone(), published: Vec::new() };
    if cluster.settings.handler.is_some() {
        return Ok(note);
    }
    refuse_unfit(cluster, topic, def).await?;
    let mut settings = cluster.kafka.topic_settings(Purpose::Rows);
    settings.insert(POLICY.into(), policy_for(def).into());
    let wanted = WantedTopic { name: topic.into(), partitions: cluster.settings.partitions, settings };
    cluster.kafka.create_missing(vec![wanted]).await?;
    let unseen = || Error::new(Code::Unavailable, format!("the brokers do not yet know of topic {topic}"));
    let partitions = partitions(cluster).await?.remove(topic).filter(|count| *count > 0).ok_or_else(unseen)?;
    Ok(TopicNote { partitions, ..note })
}

/// For a topic that a handler's template has named. One that is missing gets the brokers' defaults, as when a producer
/// makes it.
pub async fn open_shared(cluster: &Cluster, topic: &str) -> Result<()> {
    let existing = partitions(cluster).await?;
    let mut prefixes = topic.match_indices('.').map(|(at, _)| &topic[..at]);
    if let Some(prefix) =
        prefixes.find(|prefix| *prefix == cluster.settings.prefix || is_stream(cluster, prefix, &existing))
    {
        let error =
            Error::new(Code::NameTaken, format!("the handler would write among Strait's own topics {prefix}.*"));
        return Err(error.remedy("change its topicMappingTemplate, or give the stream another name or a NAMESPACE"));
    }
    if existing.contains_key(topic) {
        return Ok(());
    }
    cluster
        .kafka
        .create_missing(vec![WantedTopic { name: topic.into(), partitions: None, settings: BTreeMap::new() }])
        .await
}

/// For a table that has gained or lost its key.
pub async fn change_policy(cluster: &Cluster, topic: &str, def: &TableDef) -> Result<()> {
    if cluster.settings.handler.is_some() {
        return Ok(());
    }
    cluster.kafka.set_topic_setting(topic, POLICY, policy_for(def)).await
}

pub async fn create_own(cluster: &Cluster) -> Result<()> {
    let wanted = cluster.own_topics();
    let mut findings = strait_runtime::Findings::default();
    cluster.kafka.check_topics(&wanted, &mut findings).await?;
    findings.take_result()?;
    cluster.kafka.create_topics(&wanted).await
}
