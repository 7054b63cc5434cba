//! Exports spans over OTLP, and links them across processes by a W3C `traceparent`.

use std::collections::HashMap;
use std::env;
use std::time::Duration;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Status, TracerProvider};
use opentelemetry::{Key, KeyValue};
use opentelemetry_otlp::WithTonicConfig;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use tracing::level_filters::LevelFilter;
use tracing::{Span, Subscriber};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::registry::LookupSpan;

use crate::tls::Tls;
use crate::{Error, Result};

pub const HEADER: &str = "traceparent";
/// A receiver that is down must not hold up an exit for longer.
const FLUSH_WAIT: Duration = Duration::from_secs(3);

/// Makes a span that was not yet entered a child of the one that `traceparent` names, if it names one.
pub fn below(traceparent: &str, span: Span) -> Span {
    if !traceparent.is_empty() {
        let headers = HashMap::from([(HEADER.to_owned(), traceparent.to_owned())]);
        // It fails when nothing is exported.
        let _ = span.set_parent(TraceContextPropagator::new().extract(&headers));
    }
    span
}

/// Empty when nothing is exported.
pub fn traceparent(span: &Span) -> String {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&span.context(), &mut headers);
    headers.remove(HEADER).unwrap_or_default()
}

/// Puts counts on a span, and not into the log lines below it.
pub fn record(span: &Span, counts: &[(&'static str, u64)]) {
    counts.iter().for_each(|&(name, count)| span.set_attribute(name, count.cast_signed()));
}

pub fn mark_failed(span: &Span, reason: String) {
    span.set_status(Status::error(reason));
}

/// Sends the last spans when it is dropped, which must be before the runtime that it started in ends.
pub struct Exporting(SdkTracerProvider);

impl Exporting {
    pub(super) fn start(service: &'static str) -> Result<Option<Self>> {
        let is = |name, value: &str| env::var(name).is_ok_and(|set| set.eq_ignore_ascii_case(value));
        let is_asked = exporter_setting("ENDPOINT").is_some() || is("OTEL_TRACES_EXPORTER", "otlp");
        if !is_asked || is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none") {
            return Ok(None);
        }
        let provider = SdkTracerProvider::builder().with_resource(resource(service));
        Ok(Some(Self(provider.with_batch_exporter(Reporting(exporter()?)).build())))
    }

    /// Takes only Drover's own spans, and no events.
    pub(super) fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
        let own_spans = filter_fn(|metadata| metadata.is_span() && super::is_own(metadata));
        let layer = tracing_opentelemetry::layer().with_tracer(self.0.tracer("drover"));
        // These two would cost something at each poll of a task.
        let layer = layer.with_tracked_inactivity(false).with_context_activation(false);
        let layer = layer.with_location(false).with_threads(false).with_target(false);
        layer.with_filter(own_spans.with_max_level_hint(LevelFilter::INFO))
    }
}

impl Drop for Exporting {
    fn drop(&mut self) {
        let _ = self.0.shutdown_with_timeout(FLUSH_WAIT);
    }
}

fn exporter_setting(name: &str) -> Option<String> {
    let set = |prefix| env::var(format!("OTEL_EXPORTER_OTLP_{prefix}{name}")).ok().filter(|value| !value.is_empty());
    set("TRACES_").or_else(|| set(""))
}

fn exporter() -> Result<opentelemetry_otlp::SpanExporter> {
    let builder = opentelemetry_otlp::SpanExporter::builder();
    let is_grpc_over_tls = exporter_setting("PROTOCOL").is_some_and(|protocol| protocol == "grpc")
        && exporter_setting("ENDPOINT").is_some_and(|url| url.starts_with("https:"));
    let built = if is_grpc_over_tls {
        // Left to itself, the library would trust no authority at all.
        let tls = Tls { ca: exporter_setting("CERTIFICATE").map(Into::into), ..Tls::default() };
        builder.with_tonic().with_tls_config(tls.client()?).build()
    } else {
        builder.build()
    };
    built.map_err(|error| Error::user(format!("the OTEL_EXPORTER_OTLP_* variables: {error}")))
}

fn resource(service: &'static str) -> Resource {
    let given = Resource::builder().build().get(&Key::new("service.name"));
    let name = given.filter(|name| !name.as_str().starts_with("unknown_service")).unwrap_or(service.into());
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let attributes = [
        KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
        KeyValue::new("service.instance.id", format!("{host}-{}", std::process::id())),
    ];
    Resource::builder().with_service_name(name).with_attributes(attributes).build()
}

/// The library drops spans that it cannot send without a word.
#[derive(Debug)]
struct Reporting(opentelemetry_otlp::SpanExporter);

impl SpanExporter for Reporting {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.0.export(batch).await.inspect_err(|error| tracing::warn!("cannot export spans: {error}"))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}
