//! Models: warehouse queries, run on a schedule and published as streams. Each has a stage of its own.

mod schedule;
mod settings;

use std::collections::BTreeMap;
use std::path::Path;

use jiff::tz::TimeZone;
pub use schedule::Schedule;
use serde::{Deserialize, Serialize};
pub use settings::ModelSettings;
use spoke_log::StageContext;
use spoke_proto::raw::Entry;
use spoke_proto::status::Phase;
use spoke_proto::{Column, Error, Result, Row, Schema, time};
use spoke_warehouse::{Endpoint, RowSink, System};
use xxhash_rust::xxh3::xxh3_64;

use crate::periodic::{self, Due, Job, Outbox, Part, Repeats, Snapshot, Tag};

const ROWS_BETWEEN_REPORTS: u64 = 1 << 14;

/// Runs the models until told to stop. It blocks. With `once`, each runs once, and the first failure is the result.
pub fn run(ctx: StageContext, models: BTreeMap<String, ModelSettings>) -> Result<()> {
    // One model's fatal error, such as being fenced, ends the others.
    let ctx = StageContext { stop: ctx.stop.child_token(), ..ctx };
    let enabled = models.iter().filter(|(_, settings)| settings.enabled);
    let models = enabled.map(|(name, settings)| Model::new(&ctx, name, settings)).collect::<Result<Vec<_>>>()?;
    let run_one = |model: Model| {
        let result = periodic::run_stage(&ctx, &format!("model-{}", model.name), &mut [model]);
        if result.is_err() && !ctx.once {
            ctx.stop.cancel();
        }
        result
    };
    let results: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = models.into_iter().map(|model| scope.spawn(|| run_one(model))).collect();
        threads.into_iter().map(periodic::joined).collect()
    });
    results.into_iter().collect()
}

/// Checks a model against its warehouse and gives its columns, changing nothing. It blocks.
pub fn layout(name: &str, settings: &ModelSettings, base_dir: &Path) -> Result<Schema> {
    let (endpoint, _) = checked(name, settings, base_dir)?;
    let columns = spoke_warehouse::describe(&endpoint, &settings.sql);
    columns.and_then(|columns| settings.layout(name, &columns)).map_err(|error| could_not_read(name, error))
}

fn checked(name: &str, settings: &ModelSettings, base_dir: &Path) -> Result<(Endpoint, TimeZone)> {
    let check = || {
        let endpoint = settings.connection.endpoint(base_dir)?;
        if settings.sql.trim().is_empty() && endpoint.system != System::Delta {
            return Err(Error::settings("it has no `sql`").hint("Write the query that returns its rows."));
        }
        Ok((endpoint, settings.zone()?))
    };
    check().map_err(|error| error.during(format!("[models.{name}] is not right")))
}

fn could_not_read(name: &str, error: Error) -> Error {
    error.during(format!("could not read the model \"{name}\""))
}

#[derive(Default, Serialize, Deserialize)]
struct Progress {
    /// When the last complete run began, by the local clock.
    ran_ms: Option<i64>,
    /// A hash of the place and the query of that run.
    query: u64,
    rows: u64,
    /// The layout of the rows sent. `None` until a load or a resync is complete.
    layout: Option<Schema>,
}

struct Model<'a> {
    ctx: &'a StageContext,
    name: &'a str,
    subject: String,
    settings: &'a ModelSettings,
    endpoint: Endpoint,
    zone: TimeZone,
    progress: Progress,
    next_ms: Option<i64>,
}

impl<'a> Model<'a> {
    fn new(ctx: &'a StageContext, name: &'a str, settings: &'a ModelSettings) -> Result<Self> {
        let (endpoint, zone) = checked(name, settings, &ctx.base_dir)?;
        let subject = format!("models.{name}");
        Ok(Self { ctx, name, subject, settings, endpoint, zone, progress: Progress::default(), next_ms: None })
    }

    fn part(&self) -> Part<'_> {
        Part { stream: self.name, name: "", source: &self.subject }
    }

    fn query_hash(&self) -> u64 {
        xxh3_64(format!("{}\n{}\n{:?}", self.endpoint, self.settings.sql, self.settings.key).as_bytes())
    }

    fn save(&self, outbox: &mut Outbox) -> Result<()> {
        outbox.put(Tag::Progress.key(&[self.name]), &self.progress);
        outbox.commit()
    }

    /// Nothing is sent before the query has ended well: only then is it known which keys repeat, and which are gone.
    fn read(&self, outbox: &Outbox) -> Result<Snapshot> {
        let mut reading = Reading { model: self, snapshot: None };
        spoke_warehouse::read(&self.endpoint, &self.settings.sql, &outbox.halt, &mut reading)?;
        Ok(reading.snapshot.expect("a read gives its columns"))
    }

    fn publish(&mut self, outbox: &mut Outbox, snapshot: &Snapshot) -> Result<()> {
        let key_names = |layout: &Schema| layout.key.iter().map(|&at| layout.columns[at].name.clone()).collect();
        let reload = self.progress.layout.as_ref().map(key_names) != Some::<Vec<_>>(key_names(&snapshot.layout));
        let stream = self.name.to_owned();
        outbox.send(&Entry::Layout(snapshot.layout.clone()));
        // After `Loading`, rows that do not come again are dropped, and a key set aside must keep its last good row.
        if reload && (self.progress.ran_ms.is_none() || !snapshot.has_faults()?) {
            outbox.send(&Entry::Loading { stream: stream.clone() });
        }
        self.part().publish(outbox, snapshot, reload)?;
        outbox.send(&Entry::Loaded { stream });
        Ok(())
    }

    /// Works out the next run, and shows how the last one ended.
    fn rest(&mut self, outbox: &Outbox) -> Result<()> {
        let Progress { ran_ms, rows, .. } = self.progress;
        let current = self.progress.layout.is_some() && self.progress.query == self.query_hash();
        self.next_ms = match ran_ms.filter(|_| current) {
            // A run that seems to lie ahead was timed by a clock that has since been put right.
            Some(ran_ms) => self.settings.every.next_after(ran_ms.min(time::now_ms()), &self.zone),
            None if matches!(self.settings.every, Schedule::Manual) && ran_ms.is_none() => None,
            None if matches!(self.settings.every, Schedule::Manual) && self.progress.layout.is_some() => None,
            None => Some(0),
        };
        let rejected = self.part().set_aside(outbox)?;
        self.ctx.board.update(|status| {
            let source = status.source(self.name);
            (source.loaded, source.last_poll_ms, source.rejected) = (rows, ran_ms, rejected);
            if source.phase != Phase::Failing {
                source.phase = if ran_ms.is_some() { Phase::Live } else { Phase::Waiting };
            }
        });
        Ok(())
    }
}

impl Job for Model<'_> {
    fn stream(&self) -> &str {
        self.name
    }

    fn subject(&self) -> &str {
        &self.subject
    }

    fn restore(&mut self, outbox: &Outbox) -> Result<()> {
        self.progress = outbox.get(&Tag::Progress.key(&[self.name]))?.unwrap_or_default();
        self.rest(outbox)
    }

    fn due(&mut self) -> Due {
        let due = self.ctx.once || self.next_ms.is_some_and(|next_ms| next_ms <= time::now_ms());
        if due { Due::Now } else { Due::Later }
    }

    fn run(&mut self, outbox: &mut Outbox, resync: bool) -> Result<()> {
        let began_ms = time::now_ms();
        if resync {
            self.progress.layout = None;
            self.save(outbox)?;
        }
        if self.progress.layout.is_none() {
            self.ctx.board.update(|status| status.source(self.name).phase = Phase::Loading);
        }
        let snapshot = self.read(outbox).map_err(|error| could_not_read(self.name, error))?;
        self.publish(outbox, &snapshot)?;
        let (query, rows) = (self.query_hash(), snapshot.rows);
        self.progress = Progress { ran_ms: Some(began_ms), query, rows, layout: Some(snapshot.layout) };
        self.save(outbox)?;
        self.ctx.board.update(|status| status.source(self.name).phase = Phase::Live);
        self.rest(outbox)
    }
}

struct Reading<'a> {
    model: &'a Model<'a>,
    snapshot: Option<Snapshot>,
}

impl RowSink for Reading<'_> {
    fn columns(&mut self, columns: &[Column]) -> Result<()> {
        let layout = self.model.settings.layout(self.model.name, columns)?;
        self.snapshot = Some(Snapshot::new(layout, Repeats::SetAside, &self.model.ctx.cache_dir));
        Ok(())
    }

    fn row(&mut self, row: Row) -> Result<()> {
        let snapshot = self.snapshot.as_mut().expect("columns come before rows");
        if snapshot.rows.is_multiple_of(ROWS_BETWEEN_REPORTS) && self.model.progress.layout.is_none() {
            self.model.ctx.board.update(|status| status.source(self.model.name).loaded = snapshot.rows);
        }
        snapshot.add(&row)
    }
}
