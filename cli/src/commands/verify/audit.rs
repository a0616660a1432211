//! Compares one stream in HubSpot, in the log and in each table target.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use spoke_hubspot::{Client, ObjectType};
use spoke_log::Catalog;
use spoke_proto::codec::Codec;
use spoke_proto::schema::{Projection, link};
use spoke_proto::status::Status;
use spoke_proto::time::{DAY_MS, now_ms};
use spoke_proto::{ErrorKind, Result, Row, Schema, StreamKind};
use spoke_reader::listing::{self, ListingPlan};
use spoke_reader::{ReaderSettings, Source};
use spoke_writer::{TargetSettings, read_back};

use super::judge::{Difference, Evidence, Judge, Verdict};
use super::sheet::{Sheet, Suspect};
use crate::app::App;
use crate::output::{listed, shortened};
use crate::settings::Settings;

/// How late HubSpot's search shows nearly every change.
const INDEX_LAG_MS: i64 = 10 * 60_000;
const SUSPECTS_AT_ONCE: u32 = 1000;
const EXAMPLES: usize = 3;
/// Past this many records, the whole stream is read again.
const MOST_REREAD: usize = 10_000;

/// What all audits share.
pub struct Desk<'a> {
    pub app: &'a App<'a>,
    pub settings: &'a Settings,
    pub targets: BTreeMap<String, TargetSettings>,
    pub hubspot: Option<(Client, ReaderSettings)>,
    /// Those whose properties and pipelines the reader lists. None means all.
    pub objects: Vec<ObjectType>,
    pub catalog: Catalog,
    pub sheet: Sheet,
    pub status: Status,
    pub writer_runs: bool,
}

enum Truth {
    /// An object or a link, which can be looked up by id.
    Records(Box<Source>, Projection),
    Listing(Box<ListingPlan>, Projection),
    /// A query, a model, events, or a stream that is no longer read.
    Log,
}

#[derive(Default)]
pub struct Tally {
    pub rows: u64,
    pub in_flight: u64,
    /// Rows whose key came before.
    pub repeated: u64,
    pub drift: Drift,
}

#[derive(Default)]
pub struct Drift {
    pub missing: u64,
    pub extra: u64,
    pub changed: u64,
    pub examples: Vec<String>,
    pub needs_refill: bool,
}

impl Tally {
    pub fn differences(&self) -> u64 {
        self.drift.missing + self.drift.extra + self.drift.changed + self.repeated
    }
}

pub struct Audit {
    codec: Arc<Codec>,
    truth: Truth,
    judge: Judge,
    /// By target.
    pub tallies: BTreeMap<String, Tally>,
    /// The keys that the log has wrong, as far as it is worth naming them.
    pub reread: BTreeSet<String>,
}

impl Audit {
    /// `is_read` says that the reader is set to read this stream.
    pub fn run(desk: &mut Desk, codec: Arc<Codec>, is_read: bool) -> Result<Self> {
        let takers = desk.targets.iter().filter(|(_, target)| target.takes(codec.schema()));
        let tallies = takers.map(|(name, _)| (name.clone(), Tally::default())).collect();
        let (truth, judge) = open(desk, codec.schema(), is_read)?;
        let mut audit = Self { codec, truth, judge, tallies, reread: BTreeSet::new() };
        desk.sheet.begin_stream()?;
        audit.read_truth(desk)?;
        audit.read_copies(desk)?;
        audit.judge_suspects(desk, false)?;
        Ok(audit)
    }

    pub fn schema(&self) -> &Schema {
        self.codec.schema()
    }

    pub fn has_drift(&self) -> bool {
        self.tallies.values().any(|tally| tally.differences() > 0)
    }

    pub fn is_from_hubspot(&self) -> bool {
        !matches!(self.truth, Truth::Log)
    }

    /// Whether `reread` is complete and holds record ids.
    pub fn can_reread_by_id(&self) -> bool {
        self.schema().kind == StreamKind::Object && self.reread.len() < MOST_REREAD
    }

    fn read_truth(&mut self, desk: &mut Desk) -> Result<()> {
        let (schema, sheet) = (self.codec.schema(), &mut desk.sheet);
        let mut keep = move |projection: &Projection, row| {
            let (row, sheet) = (projection.apply(row), &mut *sheet);
            sheet.put_truth(&schema.key_of(&row), &row)
        };
        match (&self.truth, &desk.hubspot) {
            (Truth::Records(source, projection), _) => desk.app.wait(source.scan(|row| keep(projection, row)))?,
            (Truth::Listing(plan, projection), Some((client, _))) => {
                let complete = desk
                    .app
                    .wait(listing::read_rows(client, plan, &schema.stream, &mut |row| keep(projection, row)))?;
                self.judge.partial = !complete;
            }
            _ => {}
        }
        Ok(())
    }

    fn read_copies(&mut self, desk: &mut Desk) -> Result<()> {
        let (schema, from_log) = (self.codec.schema(), !self.is_from_hubspot());
        desk.catalog.current_rows(&schema.stream, |key, row| {
            if from_log {
                desk.sheet.put_truth(key, &row)?;
            }
            desk.sheet.put_logged(key, &row)
        })?;
        for (target, tally) in &mut self.tallies {
            read_target(desk, target, &self.codec, |key, row| {
                tally.rows += 1;
                match desk.sheet.meet(&key, row)? {
                    None => tally.repeated += 1,
                    Some(evidence)
                        if self.judge.difference(evidence.truth.as_ref(), evidence.held.as_ref()).is_none() => {}
                    Some(evidence) => {
                        desk.sheet.keep(&schema.stream, &Suspect { target: target.clone(), key, evidence })?
                    }
                }
                Ok(())
            })?;
            desk.sheet.end_target(&schema.stream, target)?;
        }
        Ok(())
    }

    /// Reads the log and the targets again for the keys that differed. Those that agree now were in flight.
    pub fn look_again(&mut self, desk: &mut Desk) -> Result<()> {
        let stream = &self.codec.schema().stream;
        desk.sheet.forget_copies(stream)?;
        desk.catalog.current_rows(stream, |key, row| desk.sheet.update_logged(stream, key, &row))?;
        for target in self.tallies.keys() {
            read_target(desk, target, &self.codec, |key, row| desk.sheet.update_held(stream, &key, target, &row))?;
        }
        self.judge_suspects(desk, true)
    }

    fn judge_suspects(&mut self, desk: &Desk, again: bool) -> Result<()> {
        let stream = self.schema().stream.clone();
        self.tallies.values_mut().for_each(|tally| tally.drift = Drift::default());
        self.reread.clear();
        let mut last = None;
        loop {
            let mut suspects = desk.sheet.suspects(&stream, last.as_ref(), SUSPECTS_AT_ONCE)?;
            let fresh = self.look_up(desk, &suspects)?;
            for suspect in &mut suspects {
                let verdict = self.verdict(desk, suspect, fresh.as_ref(), again)?;
                self.record(desk, suspect, verdict, again)?;
            }
            last = suspects.pop();
            if last.is_none() {
                return Ok(());
            }
        }
    }

    /// The truth about these keys now, where it can be had.
    fn look_up(&self, desk: &Desk, suspects: &[Suspect]) -> Result<Option<HashMap<String, Row>>> {
        let schema = self.schema();
        match &self.truth {
            Truth::Records(source, projection) => {
                // A link is looked up by the first column of its key, and an object has no other.
                let id = |suspect: &Suspect| schema.key_row(&suspect.key)?.text(schema.key[0])?.parse().ok();
                let ids: BTreeSet<u64> = suspects.iter().filter_map(id).collect();
                let rows =
                    desk.app.wait(source.by_ids(&Vec::from_iter(ids)))?.into_iter().map(|row| projection.apply(row));
                Ok(Some(rows.map(|row| (schema.key_of(&row), row)).collect()))
            }
            Truth::Listing(..) => Ok(None),
            Truth::Log => Ok(Some(
                suspects
                    .iter()
                    .filter_map(|suspect| Some((suspect.key.clone(), suspect.evidence.logged.clone()?)))
                    .collect(),
            )),
        }
    }

    fn verdict(
        &self,
        desk: &Desk,
        suspect: &mut Suspect,
        fresh: Option<&HashMap<String, Row>>,
        again: bool,
    ) -> Result<Verdict> {
        let Suspect { target, key, evidence } = suspect;
        let mut moved = false;
        if let Some(fresh) = fresh {
            let before = std::mem::replace(&mut evidence.truth, fresh.get(key).cloned());
            // A scan shows only live records, so one that it lacked has not moved for being found in the bin.
            moved = (again || before.is_some())
                && self.judge.difference(before.as_ref(), evidence.truth.as_ref()).is_some();
        }
        let behind = desk.writer_runs && desk.status.targets.get(target).is_some_and(|target| target.lag > 0);
        Ok(match self.judge.verdict(evidence, behind) {
            Verdict::Same => Verdict::Same,
            _ if moved => Verdict::InFlight,
            Verdict::SourceDrift(_) if self.has_unsettled_end(desk, evidence)? => Verdict::InFlight,
            verdict => verdict,
        })
    }

    fn has_unsettled_end(&self, desk: &Desk, evidence: &Evidence) -> Result<bool> {
        let ends = self.schema().stream.split_once("_to_").filter(|_| self.schema().kind == StreamKind::Link);
        let Some(((from, to), row)) = ends.zip(evidence.truth.as_ref().or(evidence.held.as_ref())) else {
            return Ok(false);
        };
        let unsettled = |object, column| desk.sheet.is_unsettled(object, row.text(column).unwrap_or_default());
        Ok(unsettled(from, link::FROM_ID)? || unsettled(to, link::TO_ID)?)
    }

    fn record(&mut self, desk: &Desk, suspect: &Suspect, verdict: Verdict, again: bool) -> Result<()> {
        let (schema, tally) = (self.codec.schema(), self.tallies.entry(suspect.target.clone()).or_default());
        let difference = match verdict {
            Verdict::Same | Verdict::InFlight => {
                tally.in_flight += u64::from(again || verdict == Verdict::InFlight);
                if verdict == Verdict::InFlight {
                    desk.sheet.mark_unsettled(&schema.stream, &suspect.key)?;
                }
                return desk.sheet.release(&schema.stream, suspect);
            }
            Verdict::TargetDrift(difference) => {
                tally.drift.needs_refill = true;
                difference
            }
            Verdict::SourceDrift(difference) => {
                if self.reread.len() < MOST_REREAD {
                    self.reread.insert(suspect.key.clone());
                }
                difference
            }
        };
        let (count, what) = match difference {
            Difference::Missing => (&mut tally.drift.missing, "is missing".to_owned()),
            Difference::Extra => (&mut tally.drift.extra, "should not be there".to_owned()),
            Difference::Changed(columns) => {
                let names = listed(columns.iter().map(|at| &schema.columns[*at].name), "and");
                (&mut tally.drift.changed, format!("differs in {}", shortened(&names, 60)))
            }
        };
        *count += 1;
        if tally.drift.examples.len() < EXAMPLES {
            tally.drift.examples.push(format!("{} {what}", shortened(&suspect.key, 40)));
        }
        desk.sheet.keep(&schema.stream, suspect)
    }
}

/// A target without the table holds no rows.
fn read_target(
    desk: &Desk,
    target: &str,
    codec: &Arc<Codec>,
    mut visit: impl FnMut(String, Row) -> Result<()>,
) -> Result<()> {
    let Settings { name, base_dir, .. } = desk.settings;
    match read_back(name, (target, &desk.targets[target]), base_dir, codec, |row| {
        visit(codec.schema().key_of(&row), row)
    }) {
        Err(error) if error.is(ErrorKind::Denied) => Ok(()),
        read => read
            .map_err(|error| error.during(format!("could not read {} in target \"{target}\"", codec.schema().stream))),
    }
}

fn open(desk: &Desk, schema: &Schema, is_read: bool) -> Result<(Truth, Judge)> {
    let project = |layout: &Schema| schema.clone().evolve(layout);
    let (truth, read_time) = match (schema.kind, desk.hubspot.as_ref().filter(|_| is_read && !schema.append_only)) {
        (StreamKind::Object | StreamKind::Link, Some((client, reader))) => {
            let source = desk.app.wait(Source::open(client, reader, &schema.stream))?;
            let (projection, columns) = (project(source.layout()), &source.layout().columns);
            let read_time = source.read_time_columns().into_iter().map(|at| columns[at].name.clone()).collect();
            (Truth::Records(Box::new(source), projection), read_time)
        }
        (StreamKind::Listing, Some((_, reader))) if listing::names().any(|name| name == schema.stream) => {
            let plan = ListingPlan { streams: Vec::new(), objects: desk.objects.clone(), settings: reader.clone() };
            let layout = listing::layout(&plan, &schema.stream)?;
            (Truth::Listing(Box::new(plan), project(&layout)), HashSet::new())
        }
        _ => (Truth::Log, HashSet::new()),
    };
    // A column that is no longer read is compared too, so that a dropped value which lingers is found.
    let compared = schema.columns.iter().map(|column| !read_time.contains(column.source()));
    let hubspot_now = desk.hubspot.as_ref().map_or_else(now_ms, |(client, _)| client.now_ms());
    // What a pipeline that has been down for longer than a day has missed is not on its way.
    let polled = desk.status.sources.get(&schema.stream).and_then(|source| source.last_poll_ms);
    let unpolled_ms = polled.map_or(0, |at| (now_ms() - at).clamp(0, DAY_MS));
    let judge = Judge {
        schema: schema.clone(),
        compared: compared.collect(),
        partial: schema.append_only,
        now_ms: hubspot_now,
        unpolled_since_ms: hubspot_now - unpolled_ms - INDEX_LAG_MS,
    };
    Ok((truth, judge))
}
