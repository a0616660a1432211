//! Follows the heartbeats of all stages, and remembers the last hour of them for the charts.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use spoke_log::Catalog;
use spoke_proto::status::{Heartbeat, Status};
use spoke_proto::time::now_ms;
use spoke_proto::{Context, Error, Result};

use crate::pipeline::roster::BEAT;
use crate::pipeline::{Pipeline, overview, spending};
use crate::telemetry::listener::Health;

const SAMPLES_KEPT: usize = 1800;

#[derive(Clone, Serialize)]
struct Sample {
    at_ms: i64,
    /// Since the processor started, so it falls at a restart.
    events: u64,
    lag: u64,
}

#[derive(Default)]
struct Seen {
    processes: Vec<Heartbeat>,
    status: Status,
    history: VecDeque<Sample>,
    error: Option<Error>,
}

#[derive(Default)]
pub struct Watcher {
    seen: Mutex<Seen>,
    /// Opened by the first visit.
    catalog: Mutex<Option<Catalog>>,
}

impl Watcher {
    pub fn start(health: Health) -> Result<Arc<Self>> {
        let watcher = Arc::new(Self::default());
        let watching = watcher.clone();
        let watch = move || {
            while !health.stop.is_cancelled() {
                let outcome = health.pipeline.get().map(|pipeline| watching.follow(pipeline, &health));
                watching.seen.lock().error = outcome.and_then(Result::err);
                std::thread::sleep(BEAT / 4);
            }
        };
        std::thread::Builder::new().name("console".to_owned()).spawn(watch).or_failed("could not start a thread")?;
        Ok(watcher)
    }

    fn follow(&self, pipeline: &Pipeline, health: &Health) -> Result<()> {
        let mut roster = pipeline.roster()?;
        while !health.stop.is_cancelled() {
            self.note(roster.living());
            let began = Instant::now();
            while began.elapsed() < BEAT && !health.stop.is_cancelled() {
                roster.listen()?;
            }
        }
        Ok(())
    }

    fn note(&self, processes: Vec<Heartbeat>) {
        let status = overview::combine(&processes);
        let lags = status.targets.values().map(|target| target.lag).chain(status.syncs.values().map(|sync| sync.lag));
        let sample = Sample {
            at_ms: now_ms(),
            events: status.streams.values().flat_map(|stream| stream.events.values()).sum(),
            lag: status.raw_lag + lags.sum::<u64>(),
        };
        let mut seen = self.seen.lock();
        if seen.history.len() == SAMPLES_KEPT {
            seen.history.pop_front();
        }
        seen.history.push_back(sample);
        (seen.processes, seen.status, seen.error) = (processes, status, None);
    }

    pub fn overview(&self, pipeline: &Pipeline) -> Result<Value> {
        let mut catalog = self.catalog.lock();
        let catalog = match &mut *catalog {
            Some(catalog) => catalog,
            empty => empty.insert(pipeline.catalog()?),
        };
        catalog.refresh()?;
        let kinds: BTreeMap<_, _> =
            catalog.codecs().map(|codec| (&codec.schema().stream, codec.schema().kind)).collect();
        // A stage that may not read the spending topic can still show everything else.
        let budget = spending::total(&*pipeline.log, &pipeline.topics);
        let seen = self.seen.lock();
        seen.error.clone().map_or(Ok(()), Err)?;
        Ok(json!({
            "name": pipeline.topics.pipeline(),
            "now_ms": now_ms(),
            "stages": Vec::from_iter(seen.processes.iter().flat_map(|beat| &beat.stages)),
            "status": seen.status,
            "kinds": kinds,
            "budget": budget.as_ref().ok(),
            "budget_error": budget.as_ref().err(),
            "history": seen.history,
        }))
    }
}
