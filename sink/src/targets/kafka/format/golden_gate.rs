//! `ogg-json`: what the `json` formatter of GoldenGate's Kafka handler writes.

use super::plain;
use super::style::{BothImages, Conventions, Envelope, Event, Format, Images, Origin, Writer, write_json};
use crate::targets::kafka::record::Action;
use std::io::Write;
use strait_runtime::process::now_ms;
use strait_schemas::{Column, Engine, TableDef, Value, calendar};

/// What comes before the twenty digits of `pos`. A table's name cannot hold it, since its quotes would be escaped.
const POS: &[u8] = br#","pos":""#;
const POS_DIGITS: usize = 20;

pub struct GoldenGate;

impl Format for GoldenGate {
    fn name(&self) -> String {
        "ogg-json".into()
    }

    fn conventions(&self) -> Conventions {
        Conventions { has_old_rows: true, has_tombstones: false, names_other_key: false }
    }

    fn writer(&self, _: Engine, _: &Column) -> Option<Writer> {
        Some(Box::new(|value, out| {
            match value {
                Value::Decimal(digits) => out.extend_from_slice(digits),
                _ => plain::write_value(value, out),
            }
            Ok(())
        }))
    }

    fn envelope(&self, def: &TableDef, _: &Origin<'_>) -> Box<dyn Envelope> {
        let mut start = br#"{"table":"#.to_vec();
        write_json(&mut start, &def.name.parts().collect::<Vec<_>>().join("."));
        Box::new(Operation { start })
    }

    fn images<'v>(&self, _: Action, value: &'v [u8]) -> Images<'v> {
        serde_json::from_slice::<BothImages<'_>>(value).unwrap_or_default().into()
    }

    /// Consumers parse `pos` as a signed 64-bit number, which a CSN and a sequence number together do not fit.
    fn number(&self, value: &mut [u8], next: &dyn Fn() -> i64) {
        if let Some(start) = value.windows(POS.len()).position(|window| window == POS) {
            let _ = write!(&mut value[start + POS.len()..], "{:0POS_DIGITS$}", next());
        }
    }
}

struct Operation {
    start: Vec<u8>,
}

/// In UTC, always with six places.
fn write_moment(out: &mut Vec<u8>, millis: i64, separator: u8) {
    let seconds = millis.div_euclid(1000);
    calendar::write_date(out, seconds.div_euclid(86_400));
    out.push(separator);
    calendar::write_time(out, seconds.rem_euclid(86_400) * 1_000_000);
    let _ = write!(out, ".{:03}000", millis.rem_euclid(1000));
}

impl Envelope for Operation {
    fn value(&self, Event { action, images, stamp, .. }: &Event<'_>) -> Vec<u8> {
        let mut out = self.start.clone();
        out.extend_from_slice(match action {
            Action::Create | Action::Read => br#","op_type":"I","op_ts":""#,
            Action::Update => br#","op_type":"U","op_ts":""#,
            Action::Delete => br#","op_type":"D","op_ts":""#,
        });
        write_moment(&mut out, stamp.commit_ms, b' ');
        out.extend_from_slice(br#"","current_ts":""#);
        write_moment(&mut out, now_ms(), b'T');
        for part in [&b"\""[..], POS, &[b'0'; POS_DIGITS], b"\""] {
            out.extend_from_slice(part);
        }
        for (label, image) in [(&br#","before":"#[..], images.before), (br#","after":"#, images.after)] {
            image.into_iter().flat_map(|image| [label, image]).for_each(|part| out.extend_from_slice(part));
        }
        out.push(b'}');
        out
    }
}
