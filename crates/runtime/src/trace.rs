//! Spans that follow a batch from capture to the target's commit. With no exporter they cost next to nothing.

use opentelemetry::global::{self, BoxedSpan};
use opentelemetry::trace::{
    Link, Span as _, SpanBuilder, SpanContext, SpanId, SpanKind, Status, TraceContextExt, TraceFlags, TraceId,
    TraceState,
};
use opentelemetry::{Context, KeyValue};
use std::time::SystemTime;

/// The commit record's header, as W3C Trace Context defines it.
pub const HEADER: &str = "traceparent";

/// The span of the capture that published a batch.
#[derive(Clone, Debug)]
pub struct Parent(SpanContext);

impl Parent {
    pub fn parse(header: &[u8]) -> Option<Self> {
        let ["00", trace, span, flags] = std::str::from_utf8(header).ok()?.split('-').collect::<Vec<_>>()[..] else {
            return None;
        };
        let trace = TraceId::from_hex(trace).ok()?;
        let span = SpanId::from_hex(span).ok()?;
        let flags = TraceFlags::new(u8::from_str_radix(flags, 16).ok()?);
        Some(SpanContext::new(trace, span, flags, true, TraceState::NONE)).filter(SpanContext::is_valid).map(Self)
    }
}

/// It counts as failed unless [`Self::commit`] ends it.
pub struct BatchSpan(BoxedSpan);

impl BatchSpan {
    fn start(builder: SpanBuilder, parent: &Context, stream: &str, changes: i64) -> Self {
        let attributes = [
            KeyValue::new("messaging.system", "kafka"),
            KeyValue::new("messaging.batch.message_count", changes),
            KeyValue::new("strait.stream", stream.to_owned()),
        ];
        let mut span = builder.with_attributes(attributes).start_with_context(&global::tracer("strait"), parent);
        span.set_status(Status::error("it was not committed"));
        Self(span)
    }

    pub fn publish(stream: &str, changes: i64, began: SystemTime) -> Self {
        let builder = SpanBuilder::from_name("publish").with_kind(SpanKind::Producer).with_start_time(began);
        Self::start(builder, &Context::new(), stream, changes)
    }

    /// A sink may apply several batches at once. The span continues the first one's trace, and links to the others.
    pub fn apply(stream: &str, changes: i64, parents: &[Parent]) -> Option<Self> {
        let (Parent(first), others) = parents.split_first()?;
        let links = others.iter().map(|Parent(other)| Link::with_context(other.clone())).collect();
        let builder = SpanBuilder::from_name("apply").with_kind(SpanKind::Consumer).with_links(links);
        Some(Self::start(builder, &Context::new().with_remote_span_context(first.clone()), stream, changes))
    }

    /// None unless it is exported.
    pub fn header(&self) -> Option<String> {
        let own = self.0.span_context();
        own.is_sampled().then(|| format!("00-{}-{}-01", own.trace_id(), own.span_id()))
    }

    pub fn commit(mut self, csn: i64) {
        self.0.set_attribute(KeyValue::new("strait.csn", csn));
        self.0.set_status(Status::Ok);
    }
}
