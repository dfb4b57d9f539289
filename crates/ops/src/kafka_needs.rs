//! `strait check --print-kafka`: the topics and rights that groups need, as commands for Kafka's administrator.

use crate::terminal::say;
use strait_bus::{Administration, Purpose, Stream};
use strait_capture::Capture;
use strait_params::{Group, Home, Input};
use strait_runtime::{Code, Error, Result};

pub async fn print_kafka_needs(home: &Home, names: &[String], offline: bool) -> Result<()> {
    say("# Add --bootstrap-server, and --command-config if needed, to each command.");
    if names.is_empty() {
        return Err(Error::new(Code::Usage, "--print-kafka needs a group").remedy("name one or more"));
    }
    for group in names.iter().map(|name| home.groups(name)).collect::<Result<Vec<_>>>()?.into_iter().flatten() {
        let stream = Stream::new(group.bus(), group.stream())?;
        let administration = Administration::new(stream.bus().config(), stream.name())?;
        let mut lines = vec![format!("# {}", group.name())];
        if let Group::Capture(config) = &group {
            if let Input::Stream(input) = &config.input {
                lines.extend(Administration::new(&config.input_bus().resolve()?, input)?.grant_rights(None));
            }
            let mut topics = stream.own_topics();
            if offline {
                lines.push("# Each table needs a topic too. Leave out --offline to list those.".into());
            } else {
                topics.extend(
                    Capture::new(config.clone())?.table_topics().await?.into_iter().map(|topic| (topic, Purpose::Rows)),
                );
            }
            lines.extend(administration.create_topics(&topics, offline).await);
        }
        let kept_for = if let Group::Capture(config) = &group { Some(&*config.retention.groups) } else { None };
        lines.extend(administration.grant_rights(kept_for));
        say(lines.join("\n"));
    }
    Ok(())
}
