//! What this process has done, for the probes and for Prometheus.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;

use async_trait::async_trait;
use drover_common::telemetry::probes::Probed;
use drover_proto::Counts;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::default);

#[derive(Default)]
pub(crate) struct Metrics {
    pub joined: Gauge,
    pub running: Gauge,
    pub failures: Counter,
    rows_read: Counter,
    bytes: Counter,
    rows_written: Counter,
    rows_dirty: Counter,
    source_micros: Counter,
    target_micros: Counter,
    throttle_micros: Counter,
}

impl Metrics {
    /// Called for each batch, so that a long split shows as a flow and not as a spike.
    pub fn progress(&self, before: &Counts, now: &Counts) {
        self.rows_read.inc_by(now.rows_read - before.rows_read);
        self.bytes.inc_by(now.bytes - before.bytes);
        self.source_micros.inc_by(now.source_micros - before.source_micros);
        self.target_micros.inc_by(now.target_micros - before.target_micros);
        self.throttle_micros.inc_by(now.throttle_micros - before.throttle_micros);
    }

    pub fn committed(&self, counts: &Counts) {
        self.rows_written.inc_by(counts.rows_written);
        self.rows_dirty.inc_by(counts.rows_dirty);
    }
}

/// The worker of this process, as its HTTP port shows it.
pub struct Probes;

#[async_trait]
impl Probed for Probes {
    fn readiness(&self) -> Result<(), &'static str> {
        if METRICS.joined.get() == 1 { Ok(()) } else { Err("it has not joined a cluster") }
    }

    async fn measure(&self, registry: &mut Registry) {
        let metrics = &*METRICS;
        for (name, help, counter) in [
            ("rows_read", "Rows read, by failed attempts too", &metrics.rows_read),
            ("bytes_read", "Bytes read, by failed attempts too", &metrics.bytes),
            ("rows_written", "Rows committed", &metrics.rows_written),
            ("rows_dirty", "Dirty rows of committed splits", &metrics.rows_dirty),
            ("task_failures", "Attempts that failed", &metrics.failures),
        ] {
            registry.register(name, help, counter.clone());
        }
        registry.register("tasks_running", "Tasks that run now", metrics.running.clone());
        let seconds = Family::<[(&str, &str); 1], Counter<f64, AtomicU64>>::default();
        for (part, micros) in [
            ("source", &metrics.source_micros),
            ("target", &metrics.target_micros),
            ("rate_limit", &metrics.throttle_micros),
        ] {
            seconds.get_or_create(&[("part", part)]).inc_by(micros.get() as f64 / 1e6);
        }
        registry.register("channel_seconds", "Where splits spent their time", seconds);
    }
}
