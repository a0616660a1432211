//! Carries a trace from one stage to the next in a message's header.

use std::collections::HashMap;
use std::sync::Arc;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing_opentelemetry::OpenTelemetrySpanExt;

const TRACEPARENT: &str = "traceparent";

/// The current span as a `traceparent`. `None` when traces are not exported.
pub fn current() -> Option<Arc<str>> {
    let mut fields = HashMap::<String, String>::new();
    TraceContextPropagator::new().inject_context(&tracing::Span::current().context(), &mut fields);
    fields.remove(TRACEPARENT).map(Arc::from)
}

/// Makes a span, not yet entered, a child of the one that wrote a message.
pub fn follow(span: &tracing::Span, traceparent: Option<&str>) {
    if let Some(traceparent) = traceparent {
        let fields = HashMap::from([(TRACEPARENT.to_owned(), traceparent.to_owned())]);
        // This fails only when traces are not exported, and then there is nothing to join.
        let _ = span.set_parent(TraceContextPropagator::new().extract(&fields));
    }
}
