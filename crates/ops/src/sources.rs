//! Finds the database that a group's changes come from, through the home folder's other files.

use crate::groups_of_stream;
use strait_params::{BusSettings, CaptureConfig, Group, Home, Input, SinkConfig};
use strait_runtime::{Code, Error, Login, Result};

/// The group, and then those in the home folder that share the streams by which its changes come, the nearest first.
fn upstream(home: &Home, group: &Group) -> Vec<Group> {
    let mut groups = vec![group.clone()];
    let mut seen = Vec::new();
    let mut at = 0;
    while let Some(group) = groups.get(at).cloned() {
        at += 1;
        let (input, bus) = match &group {
            Group::Capture(pump @ CaptureConfig { input: Input::Stream(input), .. }) => (input, pump.input_bus()),
            Group::Capture(_) => continue,
            Group::Sink(sink) => (&sink.stream, group.bus()),
        };
        let place = |bus: &BusSettings| (bus.kafka.clone(), bus.namespace.clone());
        if !seen.contains(&(input.clone(), place(bus))) {
            groups.extend(groups_of_stream(home, input).into_iter().filter(|other| place(other.bus()) == place(bus)));
            seen.push((input.clone(), place(bus)));
        }
    }
    groups
}

/// The database that a group's changes come from, through however many pumps the home folder has.
pub fn source_of(home: &Home, group: &Group) -> Option<Login> {
    let login = |group: &Group| match group {
        Group::Capture(CaptureConfig { input: Input::Database(login), .. })
        | Group::Sink(SinkConfig { source: Some(login), .. }) => Some(login.clone()),
        _ => None,
    };
    login(group).or_else(|| upstream(home, group).iter().find_map(login))
}

/// The captures and pumps in the home folder that a group's changes come through.
pub fn captures_of(home: &Home, group: &Group) -> Vec<CaptureConfig> {
    let capture = |group| if let Group::Capture(config) = group { Some(config) } else { None };
    upstream(home, group).into_iter().filter_map(capture).collect()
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
