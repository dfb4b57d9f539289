//! Trims a stream for as long as its capture runs, and says what keeps it from that.

use std::convert::Infallible;
use strait_bus::{Retention, Stream};
use strait_params::RetentionConfig;
use strait_runtime::{Result, Service};

async fn round(retention: &mut Retention, stream: &Stream) -> Result<Vec<String>> {
    let state = stream.state().await?;
    let name = stream.name();
    let trim = retention.trim(&state).await?;
    // A pump is listed under its name and its trail's.
    let is_stopped = |sink: &&String| !sink.contains('.') && state.members_of(sink).next().is_none();
    let sinks = trim.sinks.iter().filter(is_stopped).map(|sink| {
        format!(
            "{sink} is not running, and keeps the old records of stream {name}: start it, or run `strait drop {sink}`"
        )
    });
    let pumps = trim.sinks.iter().filter_map(|sink| sink.split_once('.')).filter(|_| trim.is_held_for_long);
    let pumps = pumps.map(|(pump, _)| format!("pump {pump} is far behind, and keeps the old records of stream {name}"));
    let groups = trim
        .unknown_groups
        .iter()
        .map(|group| format!("KEEPFOR {group} keeps all of stream {name}, since that group has no offset in it"));
    Ok(sinks.chain(pumps).chain(groups).collect())
}

/// A round that fails only leaves more records, so it stops nothing.
pub async fn trim_for_ever(stream: &Stream, config: &RetentionConfig, service: &Service) -> Infallible {
    let mut retention = Retention::new(stream, config.keep, &config.groups);
    loop {
        match round(&mut retention, stream).await {
            Ok(warnings) => service.set_warnings_on("retention", warnings),
            Err(error) if error.is_retryable() => {}
            Err(error) => service.set_warnings_on("retention", vec![format!("the stream is not trimmed: {error}")]),
        }
        tokio::time::sleep(config.interval).await;
    }
}
