//! Finds the database that a group's changes come from, through the home folder's other files.

use crate::groups_of_stream;
use strait_params::{BusSettings, CaptureConfig, Group, Home, Input, SinkConfig};
use strait_runtime::{Code, Error, Login, Result};

/// The database that a group's changes come from, through however many pumps the home folder has.
pub fn source_of(home: &Home, group: &Group) -> Option<Login> {
    let mut groups = vec![group.clone()];
    let mut seen = Vec::new();
    while let Some(group) = groups.pop() {
        let input = match &group {
            Group::Capture(CaptureConfig { input: Input::Database(login), .. })
            | Group::Sink(SinkConfig { source: Some(login), .. }) => return Some(login.clone()),
            Group::Capture(CaptureConfig { input: Input::Stream(input), .. })
            | Group::Sink(SinkConfig { stream: input, .. }) => input.clone(),
        };
        let bus = if let Group::Capture(pump) = &group { pump.input_bus() } else { group.bus() };
        let place = |bus: &BusSettings| (bus.kafka.clone(), bus.namespace.clone());
        if !seen.contains(&(input.clone(), place(bus))) {
            groups.extend(groups_of_stream(home, &input).into_iter().filter(|other| place(other.bus()) == place(bus)));
            seen.push((input, place(bus)));
        }
    }
    None
}

/// A sink with no SOURCEDB loads with the login of its capture, if that is in the same home folder.
pub fn with_source(home: &Home, config: SinkConfig) -> SinkConfig {
    let source = source_of(home, &Group::Sink(config.clone())).filter(|login| login.recording().is_none());
    SinkConfig { source: config.source.or(source), ..config }
}

pub fn source(config: &SinkConfig) -> Result<&Login> {
    let missing = || Error::new(Code::Parameters, format!("{} does not say where its source is", config.name));
    config.source.as_ref().ok_or_else(|| missing().remedy("give it SOURCEDB"))
}
