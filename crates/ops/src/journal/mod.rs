//! Where log lines go: standard error, or under the manager a report file and `ggserr.log`.

mod files;
pub mod ogg;

pub use files::{append_to_report, event_file, report_file};

use crate::locked;
use serde_json::{Map, Value as Json};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};
use strait_runtime::clock::local_text;
use strait_runtime::process::now_ms;
use strait_runtime::{Error, Result, printable, scrub};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

static IS_JSON: LazyLock<bool> =
    LazyLock::new(|| std::env::var("STRAIT_LOG_FORMAT").is_ok_and(|format| format.eq_ignore_ascii_case("json")));
static DESTINATION: Mutex<Destination> = Mutex::new(Destination { has_terminal: true, home: None });

#[derive(Clone)]
pub struct Destination {
    has_terminal: bool,
    /// With the name that it goes by there, and whether it has a report.
    home: Option<(PathBuf, String, bool)>,
}

/// From here on lines go to a new report, and events to `ggserr.log`. Gives where they went before.
pub fn begin_report(home: &Path, name: &str, has_terminal: bool) -> Result<Destination> {
    files::begin_report(home, name)?;
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    Ok(std::mem::replace(
        &mut locked(&DESTINATION),
        Destination { has_terminal, home: Some((home.into(), name.into(), true)) },
    ))
}

pub fn return_to(destination: Destination) {
    *locked(&DESTINATION) = destination;
}

/// From here on only events are kept.
pub fn log_events_only(home: &Path, name: &str) {
    return_to(Destination { has_terminal: false, home: Some((home.into(), name.into(), false)) });
}

#[derive(Default)]
struct Fields(Map<String, Json>);

impl Visit for Fields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

struct Journal;

impl<S: Subscriber> Layer<S> for Journal {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::default();
        let level = *event.metadata().level();
        event.record(&mut fields);
        let Fields(fields) = fields;
        let Destination { has_terminal, home } = locked(&DESTINATION).clone();
        // A name from a database may hold a line break. Only an entry begins at the margin, so it cannot forge one.
        let message = fields.get("message").and_then(Json::as_str).unwrap_or_default();
        let message = printable(message).replace('\n', "\n  ");
        let number = fields.get("ogg").and_then(Json::as_u64);
        let stamp = format!("{:.6}", jiff::Timestamp::now());
        let as_json = IS_JSON.then(|| {
            let head = [("time".to_owned(), Json::from(&*stamp)), ("level".into(), level.as_str().into())];
            Json::Object(head.into_iter().chain(fields).collect()).to_string()
        });
        if has_terminal {
            let line = as_json.clone().unwrap_or_else(|| format!("{stamp} {level:>5} {message}"));
            let _ = std::io::stderr().write_all((line + "\n").as_bytes());
        }
        let Some((home, name, has_report)) = home else { return };
        let word = if level == Level::WARN { "WARNING" } else { level.as_str() };
        let head = format!("{}  {word:<7}", local_text(now_ms()));
        if has_report {
            append_to_report(&home, &name, &as_json.unwrap_or_else(|| format!("{head} {message}")));
        }
        if number.is_some() || level <= Level::WARN {
            let text = message.lines().map(str::trim).collect::<Vec<_>>().join("; ");
            files::append_event(&home, &format!("{head} OGG-{:05}  Strait, {name}:  {text}", number.unwrap_or(0)));
        }
    }
}

/// `STRAIT_LOG` sets the level, and `STRAIT_LOG_FORMAT` the form.
pub fn start_logging() {
    let level = std::env::var("STRAIT_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(Level::INFO);
    // Only Strait's own lines: libraries log whole statements, and so rows.
    tracing_subscriber::registry().with(Journal).with(Targets::new().with_target("strait", level)).init();
}

pub fn log_error(error: &Error) {
    let code = error.code.as_str();
    let remedy = error.remedy.as_deref().map(scrub);
    tracing::error!(ogg = ogg::of(error.code), code, remedy, "{error}");
}

/// The error that ends a command. One that has a report has been written there.
pub fn log_failure(error: &Error) {
    let Destination { has_terminal, home } = locked(&DESTINATION).clone();
    match home {
        Some((.., true)) => {}
        _ if *IS_JSON && has_terminal => log_error(error),
        _ => drop(std::io::stderr().write_all(format!("error: {error}\n").as_bytes())),
    }
}
