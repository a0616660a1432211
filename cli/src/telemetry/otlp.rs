//! Export of traces and metrics over OTLP, set up by the standard `OTEL_*` variables.

use opentelemetry::KeyValue;
use opentelemetry::metrics::{AsyncInstrument, MeterProvider};
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{MetricExporter, SpanExporter};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use spoke_log::Board;
use spoke_proto::time::now_ms;
use spoke_proto::{Error, Result};

use super::metrics::METRICS;

pub struct Exporters {
    traces: Option<SdkTracerProvider>,
    metrics: Option<SdkMeterProvider>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty()).map(|value| value.to_lowercase())
}

/// Nothing is sent anywhere unless a variable asks for it. `signal` is `TRACES` or `METRICS`.
fn wanted(signal: &str) -> Result<bool> {
    let setting = |name: &str| {
        variable(&format!("OTEL_EXPORTER_OTLP_{signal}_{name}")).or(variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
    };
    let wanted = match variable(&format!("OTEL_{signal}_EXPORTER")) {
        _ if variable("OTEL_SDK_DISABLED").as_deref() == Some("true") => false,
        Some(exporters) => exporters.split(',').any(|exporter| exporter.trim() == "otlp"),
        None => setting("ENDPOINT").is_some(),
    };
    match setting("PROTOCOL").filter(|protocol| wanted && protocol != "http/protobuf") {
        Some(protocol) => Err(Error::settings(format!("Spoke does not export OTLP over {protocol}"))
            .hint("Set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf, and use the collector's HTTP port, usually 4318.")),
        None => Ok(wanted),
    }
}

fn unusable(cause: impl std::fmt::Display) -> Error {
    Error::settings("could not set up OTLP export").detail(cause).hint("Check the OTEL_EXPORTER_OTLP_* variables.")
}

impl Exporters {
    pub fn from_environment() -> Result<Self> {
        let named = variable("OTEL_SERVICE_NAME").is_some()
            || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|attributes| attributes.contains("service.name="));
        let resource = Resource::builder()
            .with_attributes((!named).then(|| KeyValue::new("service.name", "spoke")))
            .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
            .with_attribute(KeyValue::new("service.instance.id", crate::pipeline::instance()))
            .build();
        let mut exporters = Self { traces: None, metrics: None };
        if wanted("TRACES")? {
            let exporter = SpanExporter::builder().with_http().build().map_err(unusable)?;
            let provider = SdkTracerProvider::builder().with_batch_exporter(exporter);
            exporters.traces = Some(provider.with_resource(resource.clone()).build());
        }
        if wanted("METRICS")? {
            let exporter = MetricExporter::builder().with_http().build().map_err(unusable)?;
            let provider = SdkMeterProvider::builder().with_periodic_exporter(exporter);
            exporters.metrics = Some(provider.with_resource(resource).build());
        }
        Ok(exporters)
    }

    pub fn tracer(&self) -> Option<SdkTracer> {
        self.traces.as_ref().map(|provider| provider.tracer("spoke"))
    }

    pub fn observe(&self, board: &Board) {
        let Some(provider) = &self.metrics else { return };
        let meter = provider.meter("spoke");
        for metric in METRICS {
            let board = board.clone();
            let observe = move |instrument: &dyn AsyncInstrument<f64>| {
                for (values, value) in board.update(|status| (metric.read)(status, now_ms())) {
                    let labels = metric.labels.iter().zip(values).map(|(label, value)| KeyValue::new(*label, value));
                    instrument.observe(value, &labels.collect::<Vec<_>>());
                }
            };
            if metric.is_counter() {
                meter.f64_observable_counter(metric.name).with_description(metric.help).with_callback(observe).build();
            } else {
                meter.f64_observable_gauge(metric.name).with_description(metric.help).with_callback(observe).build();
            }
        }
    }
}

impl Drop for Exporters {
    fn drop(&mut self) {
        let traces = self.traces.iter().map(SdkTracerProvider::shutdown);
        for cause in traces.chain(self.metrics.iter().map(SdkMeterProvider::shutdown)).filter_map(Result::err) {
            tracing::warn!("could not send the last telemetry: {cause}");
        }
    }
}
