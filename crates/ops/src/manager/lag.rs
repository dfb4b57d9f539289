//! Lag in `ggserr.log`, as LAGINFO, LAGCRITICAL and LAGREPORT ask.

use super::Supervisor;
use crate::journal::ogg;
use crate::monitor::{BACKGROUND, GroupSample, Monitor};
use crate::state::State;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};
use strait_params::Kind;

const USUAL_INTERVAL: Duration = Duration::from_secs(3600);

/// `HH:MM:SS`, where the hours may pass 99.
pub fn clock_text(seconds: i64) -> String {
    let seconds = seconds.max(0);
    format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// A lag is logged when it passes a threshold, and again at each interval while it stays above.
pub async fn report_for_ever(supervisor: &Supervisor, monitor: &Monitor) -> Infallible {
    let mut logged = BTreeMap::new();
    loop {
        let config = supervisor.config();
        let interval = config.lag_report.unwrap_or(USUAL_INTERVAL).max(Duration::from_secs(1));
        for GroupSample { report, .. } in monitor.look().await.iter() {
            let lag = report.lag_seconds().filter(|_| report.state != State::Stopped).unwrap_or(-1.0);
            let passes =
                |threshold: Option<Duration>| threshold.is_some_and(|threshold| lag >= threshold.as_secs_f64());
            let key = (report.group.to_uppercase(), report.stream.clone());
            let is_critical = passes(config.lag_critical);
            let is_said =
                |(at, was_critical): &(Instant, bool)| at.elapsed() < interval && *was_critical >= is_critical;
            if !is_critical && !passes(config.lag_info) {
                logged.remove(&key);
            } else if !logged.get(&key).is_some_and(is_said) {
                let kind = if report.is_sink() { Kind::Replicat } else { Kind::Extract };
                let text = format!("Lag for {kind} {} is {}.", key.0, clock_text(lag as i64));
                match is_critical {
                    true => tracing::warn!(ogg = ogg::LAG_CRITICAL, "{text}"),
                    false => tracing::info!(ogg = ogg::LAG, "{text}"),
                }
                logged.insert(key, (Instant::now(), is_critical));
            }
        }
        tokio::time::sleep(interval.min(BACKGROUND)).await;
    }
}
