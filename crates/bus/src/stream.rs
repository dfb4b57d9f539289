use crate::log::to_json;
use crate::state::{
    LOG_LOST_KEY, SECRET_KEY, STREAM_KEY, SecretRecord, is_transactional, load_prefix, sink_key, status_key,
};
use crate::{Kafka, LoadRecord, LogLost, Purpose, Registry, SinkRecord, State, StreamRecord, unreadable};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use strait_params::BusSettings;
use strait_runtime::process::blocking;
use strait_runtime::{Code, Error, Result, Secret, Service};

/// What has been read of a state topic.
#[derive(Default)]
pub struct StateLog {
    latest: BTreeMap<String, Option<Vec<u8>>>,
    next_offset: i64,
    begun: Option<Instant>,
}

impl StateLog {
    const LIFE: Duration = Duration::from_secs(60);

    /// Blocks. Reads on to the topic's end, which is at `end` or later.
    fn read_on(&mut self, kafka: &Kafka, topic: &str, end: i64) -> Result<()> {
        let key_of =
            |message: &BorrowedMessage<'_>| String::from_utf8_lossy(message.key().unwrap_or_default()).into_owned();
        let start = |next_offset| if next_offset == 0 { Offset::Beginning } else { Offset::Offset(next_offset) };
        kafka.scan(topic, start(self.next_offset), |message| {
            self.latest.insert(key_of(message), message.payload().map(<[u8]>::to_vec));
            self.next_offset = message.offset() + 1;
            Ok(())
        })?;
        // A capture that ends during a commit leaves its transaction open for up to a minute. What sinks and commands
        // write meanwhile must not wait for that. One offset may be the marker of the last transaction.
        if end - self.next_offset > 1 {
            kafka.scan_uncommitted(topic, start(self.next_offset), |message| {
                let key = key_of(message);
                if !is_transactional(&key) {
                    self.latest.insert(key, message.payload().map(<[u8]>::to_vec));
                }
            })?;
        }
        Ok(())
    }
}

/// A handle on one stream. It outlives outages, and so does its cache of schemas.
#[derive(Clone)]
pub struct Stream {
    name: Arc<str>,
    kafka: Kafka,
    registry: Registry,
}

impl Stream {
    pub fn new(settings: &BusSettings, name: &str) -> Result<Self> {
        let kafka = Kafka::new(settings.resolve()?)?;
        Ok(Self { name: name.into(), registry: Registry::new(&kafka)?, kafka })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn kafka(&self) -> &Kafka {
        &self.kafka
    }

    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    pub fn commits_topic(&self) -> String {
        self.kafka.names().commits(&self.name)
    }

    pub fn state_topic(&self) -> String {
        self.kafka.names().state(&self.name)
    }

    /// The topics that it needs besides those of its tables.
    pub fn own_topics(&self) -> Vec<(String, Purpose)> {
        let schemas = self.registry.address().is_none().then(|| (self.kafka.names().schemas(), Purpose::Schemas));
        [(self.state_topic(), Purpose::State), (self.commits_topic(), Purpose::Commits)]
            .into_iter()
            .chain(schemas)
            .collect()
    }

    /// Empty if the stream does not exist.
    pub async fn state(&self) -> Result<State> {
        self.state_after(&mut StateLog::default()).await
    }

    /// As [`Self::state`], for one who asks again and again: it reads only what `log` lacks.
    pub async fn state_after(&self, log: &mut StateLog) -> Result<State> {
        let (kafka, topic, mut known) = (self.kafka.clone(), self.state_topic(), std::mem::take(log));
        let state;
        (*log, state) = blocking(move || {
            if !kafka.has_topic(&topic)? {
                return Ok(Default::default());
            }
            // A stream may have been dropped and made anew, which its offsets do not always show.
            let is_stale = known.begun.is_none_or(|at| at.elapsed() > StateLog::LIFE);
            let (low, high) = kafka.watermarks(&topic)?;
            if is_stale || !(low..=high).contains(&known.next_offset) {
                known = StateLog { begun: Some(Instant::now()), ..StateLog::default() };
            }
            known.read_on(&kafka, &topic, high)?;
            let mut state = State { next_offset: known.next_offset, ..State::default() };
            for (key, value) in known.latest.iter().filter_map(|(key, value)| Some((key, value.as_ref()?))) {
                state.add(key, value).map_err(|error| unreadable(format_args!("record {key} of {topic}"), &error))?;
            }
            Ok((known, state))
        })
        .await?;
        Ok(state)
    }

    /// The state, once a capture has begun the stream, and published the load that it may begin with.
    pub async fn await_state(&self, mut state: State, service: &Service) -> Result<State> {
        let mut polls = 0;
        while state.complete().is_none() {
            polls += 1;
            if polls == 10 {
                let deed = if state.progress.is_some() { "publish the load of" } else { "create" };
                service.info(format_args!("waiting for a capture to {deed} stream {}", self.name));
            }
            tokio::time::sleep(Duration::from_millis(if polls < 50 { 200 } else { 1000 })).await;
            match self.state().await {
                Err(error) if error.is_retryable() => service.set_warnings(vec![error.message]),
                read => state = read?,
            }
        }
        Ok(state)
    }

    /// Schema ids mean nothing in another registry, so a stream keeps the kind that it began with.
    pub fn check_registry(&self, record: &StreamRecord) -> Result<()> {
        let (kept, fix) = match (&record.registry, self.registry.address()) {
            (Some(url), None) => {
                (format!("the registry at {url}"), format!("pass --registry {url}, or add REGISTRY {url}"))
            }
            (None, Some(_)) => {
                ("the built-in registry".into(), "leave out REGISTRY, --registry and STRAIT_REGISTRY".into())
            }
            _ => return Ok(()),
        };
        Err(Error::new(Code::Parameters, format!("stream {} keeps its schemas in {kept}", self.name)).remedy(fix))
    }

    pub async fn claim(&self, record: &StreamRecord) -> Result<()> {
        self.kafka.append(&self.state_topic(), STREAM_KEY, Some(&to_json(record)?)).await
    }

    /// With none, the finding is forgotten.
    pub async fn set_log_lost(&self, finding: Option<&LogLost>) -> Result<()> {
        self.kafka.append(&self.state_topic(), LOG_LOST_KEY, finding.map(to_json).transpose()?.as_deref()).await
    }

    /// The stream's secret, which the first sink to need it makes. If two do so at once, both secrets work.
    pub async fn secret(&self, state: &State) -> Result<Secret> {
        if let Some(secret) = &state.secret {
            return Ok(secret.clone());
        }
        let secret = Secret::random()?;
        let record = to_json(&SecretRecord { secret: secret.expose().into() })?;
        self.kafka.append(&self.state_topic(), SECRET_KEY, Some(&record)).await.map(|()| secret)
    }

    pub async fn add_sink(&self, record: &SinkRecord) -> Result<()> {
        self.kafka.append(&self.state_topic(), &sink_key(&record.name), Some(&to_json(record)?)).await
    }

    fn load_key(record: &LoadRecord) -> String {
        format!("{}{}", load_prefix(&record.sink), record.number)
    }

    pub async fn ask_for_load(&self, record: &LoadRecord) -> Result<()> {
        self.kafka.append(&self.state_topic(), &Self::load_key(record), Some(&to_json(record)?)).await
    }

    /// Returns once `sink` has been asked for a load that a state with this `next_offset` lacks.
    pub async fn await_load_request(&self, sink: &str, next_offset: i64) -> Result<()> {
        self.kafka.await_key(self.state_topic(), next_offset, load_prefix(sink)).await
    }

    pub async fn remove_sink(&self, sink: &str) -> Result<()> {
        for record in self.state().await?.loads_of(sink) {
            self.kafka.append(&self.state_topic(), &Self::load_key(record), None).await?;
        }
        self.kafka.delete_group(&self.kafka.names().sink_group(sink)).await?;
        self.kafka.append(&self.state_topic(), &status_key(sink), None).await?;
        self.kafka.append(&self.state_topic(), &sink_key(sink), None).await
    }

    /// The first offset that each topic still holds.
    pub async fn first_offsets(&self, topics: Vec<String>) -> Result<Vec<i64>> {
        let kafka = self.kafka.clone();
        blocking(move || topics.iter().map(|topic| Ok(kafka.watermarks(topic)?.0)).collect()).await
    }

    /// The offset that the next record of each topic will get.
    pub async fn end_offsets(&self, topics: Vec<String>) -> Result<Vec<i64>> {
        let kafka = self.kafka.clone();
        blocking(move || topics.iter().map(|topic| Ok(kafka.watermarks(topic)?.1)).collect()).await
    }
}
