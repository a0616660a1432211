//! The raw topic folded into rows, strictly: an entry that changes nothing is counted, not excused.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use spoke_log::{Consumer, StageContext, read};
use spoke_proto::raw::{Entry, Lag, Origin, RawMessage};
use spoke_proto::schema::{SOURCE_ID, SOURCE_STREAM, link, object};
use spoke_proto::{Row, Schema, Value};
use spoke_simulator::{Account, Record, State};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum What {
    Put(Origin),
    MergedInto(String),
    Removed,
    Erased,
}

/// The stream, the key, and what happened to it.
pub type Event = (String, String, What);

#[derive(Clone)]
pub struct Held {
    layout: Arc<Schema>,
    row: Row,
    merged_into: Option<String>,
}

impl Held {
    pub fn get(&self, column: &str) -> Option<String> {
        self.row.get(self.layout.position(column)?).map(Value::to_string)
    }

    pub fn unparsed(&self) -> BTreeMap<String, String> {
        self.row.unparsed()
    }

    pub fn is_archived(&self) -> bool {
        self.row.flag(object::ARCHIVED)
    }

    /// Without the columns that differ on every read.
    fn values(&self) -> BTreeMap<&str, &Value> {
        let named = self.row.iter().map(|(at, value)| (self.layout.columns[at].name.as_str(), value));
        named.filter(|(name, _)| !name.starts_with("hs_time_in_")).collect()
    }

    fn differs_from(&self, record: &Record) -> Option<String> {
        if self.row.get(object::UPDATED_AT) != Some(&Value::Time(record.updated_at)) {
            return Some("_updated_at".to_owned());
        }
        let unparsed = self.unparsed();
        let columns = self.layout.columns.iter().enumerate().skip(object::FIRST_PROPERTY);
        let mut compared = columns.filter(|(_, column)| !column.name.starts_with("hs_time_in_"));
        let wrong = compared.find(|(at, column)| {
            let text = record.get(&column.name).filter(|text| !text.is_empty());
            let value = text.and_then(|text| Value::parse(column.ty, text));
            let kept = unparsed.get(&column.name).map(String::as_str);
            self.row.get(*at) != value.as_ref() || kept != text.filter(|_| value.is_none())
        });
        wrong.map(|(_, column)| column.name.clone())
    }
}

pub struct Replica {
    consumer: Box<dyn Consumer>,
    pub layouts: BTreeMap<String, Arc<Schema>>,
    streams: BTreeMap<String, BTreeMap<String, Held>>,
    /// During a load, the keys that have not come again.
    unseen: BTreeMap<String, BTreeSet<String>>,
    /// The records that a load did not send again, which the processor would ask to have read by id.
    pub left_over: BTreeMap<String, Vec<String>>,
    pub loaded: BTreeSet<String>,
    pub events: Vec<Event>,
    pub needless: Vec<Event>,
    pub clock_ms: i64,
    pub lags: Vec<(String, Lag)>,
}

impl Replica {
    pub fn new(ctx: &StageContext) -> Self {
        Self {
            consumer: ctx.log.consume(&read::starts(&*ctx.log, &[ctx.topics.raw().name]).unwrap()).unwrap(),
            layouts: BTreeMap::new(),
            streams: BTreeMap::new(),
            unseen: BTreeMap::new(),
            left_over: BTreeMap::new(),
            loaded: BTreeSet::new(),
            events: Vec::new(),
            needless: Vec::new(),
            clock_ms: 0,
            lags: Vec::new(),
        }
    }

    /// Goes on with another log, as the public topics do when the reader's state is lost.
    pub fn switch_to(&mut self, ctx: &StageContext) {
        self.consumer = Self::new(ctx).consumer;
    }

    pub fn catch_up(&mut self, ctx: &StageContext) {
        let ends = read::ends(&*ctx.log, &[ctx.topics.raw().name]).unwrap();
        while !read::reached(&self.consumer.positions(), &ends) {
            for message in self.consumer.poll(std::time::Duration::from_millis(10)).unwrap() {
                RawMessage::parse(&message.value.unwrap()).unwrap().for_each(|entry| self.apply(entry.unwrap()));
            }
        }
    }

    pub fn rows(&self, stream: &str) -> impl Iterator<Item = &Held> {
        self.streams.get(stream).into_iter().flat_map(BTreeMap::values)
    }

    pub fn row(&self, stream: &str, key: impl ToString) -> Option<&Held> {
        self.streams.get(stream)?.get(&key.to_string())
    }

    pub fn value(&self, stream: &str, id: u64, column: &str) -> Option<String> {
        self.row(stream, id).expect("the row is held").get(column)
    }

    /// The record at the end of the chain of merges.
    pub fn survivor(&self, stream: &str, id: u64) -> u64 {
        let next = self.row(stream, id).and_then(|held| held.merged_into.as_ref());
        next.map_or(id, |next| self.survivor(stream, next.parse().unwrap()))
    }

    fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Layout(layout) => _ = self.layouts.insert(layout.stream.clone(), Arc::new(layout)),
            Entry::Clock { now_ms } => self.clock_ms = now_ms,
            Entry::Lag { stream, lag } => self.lags.push((stream, lag)),
            Entry::Loading { stream } | Entry::Rekeying { stream } => {
                assert!(self.layouts.contains_key(&stream), "{stream} began to load with no layout");
                let keys = self.table(&stream).keys().cloned().collect();
                self.unseen.insert(stream, keys);
            }
            Entry::Loaded { stream } => self.finish_load(stream),
            Entry::Put { stream, row, origin } => {
                let layout = self.layouts[&stream].clone();
                assert!(layout.fits(&row));
                let (key, new) = (layout.key_of(&row), Held { layout, row, merged_into: None });
                let old = self.table(&stream).get(&key);
                assert!(old.is_none_or(|old| old.merged_into.is_none()), "{stream} {key} came back after its merge");
                let changed = old.is_none_or(|old| old.values() != new.values());
                self.table(&stream).insert(key.clone(), new);
                self.note((stream, key, What::Put(origin)), changed);
            }
            Entry::Merge { stream, survivor, losers } => {
                for loser in losers {
                    let Some(held) = self.table(&stream).get_mut(&loser) else { continue };
                    let changed = held.merged_into.replace(survivor.clone()).as_ref() != Some(&survivor);
                    // A load sends each survivor's merges with it, known or not.
                    let loading = self.unseen.get_mut(&stream).map(|unseen| unseen.remove(&loser)).is_some();
                    if changed || !loading {
                        self.note((stream.clone(), loser, What::MergedInto(survivor.clone())), changed);
                    }
                }
            }
            Entry::Remove { stream, key } => {
                let changed = self.table(&stream).remove(&key).is_some();
                self.note((stream, key, What::Removed), changed);
            }
            Entry::Erase { stream, id } => {
                let changed = self.erase(&stream, &id);
                self.note((stream, id, What::Erased), changed);
            }
        }
    }

    fn table(&mut self, stream: &str) -> &mut BTreeMap<String, Held> {
        self.streams.entry(stream.to_owned()).or_default()
    }

    fn note(&mut self, event: Event, changed: bool) {
        if let Some(unseen) = self.unseen.get_mut(&event.0) {
            unseen.remove(&event.1);
        }
        if changed { self.events.push(event) } else { self.needless.push(event) }
    }

    fn finish_load(&mut self, stream: String) {
        let unseen = Vec::from_iter(self.unseen.remove(&stream).unwrap_or_default());
        if self.layouts[&stream].kind == spoke_proto::StreamKind::Object {
            self.left_over.insert(stream.clone(), unseen);
        } else {
            unseen.iter().for_each(|key| _ = self.table(&stream).remove(key));
        }
        self.loaded.insert(stream);
    }

    fn erase(&mut self, stream: &str, id: &str) -> bool {
        let table = self.table(stream);
        let losers = table.iter().filter(|(_, held)| held.merged_into.as_deref() == Some(id));
        for loser in Vec::from_iter(losers.map(|(key, _)| key.clone())) {
            self.erase(stream, &loser);
        }
        let source = [Some(stream.to_owned()), Some(id.to_owned())];
        for (_, table) in self.streams.iter_mut().filter(|(name, _)| self.layouts[*name].position(SOURCE_ID).is_some())
        {
            table.retain(|_, held| [held.get(SOURCE_STREAM), held.get(SOURCE_ID)] != source);
        }
        self.table(stream).remove(id).is_some()
    }

    /// The first way in which the rows of an object differ from the account's.
    pub fn difference(&self, account: &Account, stream: &str) -> Option<String> {
        let mut matched = 0;
        for record in account.records(stream) {
            let held = self.row(stream, record.id);
            matched += usize::from(held.is_some());
            let wrong = match (record.state, held) {
                (State::Live, None) => Some("is missing".to_owned()),
                // One that went before it was ever read may have left no row.
                (_, None) => None,
                (State::MergedInto(last), Some(_)) => {
                    let survivor = self.survivor(stream, record.id);
                    (survivor != last).then(|| format!("leads to {survivor}"))
                }
                (state, Some(held)) if held.merged_into.is_some() || held.is_archived() == (state == State::Live) => {
                    Some("has the wrong flags".to_owned())
                }
                (State::Expired, Some(_)) => None,
                (_, Some(held)) => held.differs_from(&record).map(|column| format!("differs in {column}")),
            };
            if let Some(wrong) = wrong {
                return Some(format!("{stream} {} ({:?}) {wrong}", record.id, record.state));
            }
        }
        (matched != self.rows(stream).count()).then(|| format!("{stream} has rows that HubSpot lacks"))
    }

    pub fn link_difference(&self, account: &Account, from: &str, to: &str) -> Option<String> {
        let text = |held: &Held, column| held.row.get(column).unwrap().to_string();
        let columns = [link::FROM_ID, link::TO_ID, link::IS_PRIMARY, link::LABELS, link::TYPE_IDS];
        let held =
            BTreeSet::from_iter(self.rows(&format!("{from}_to_{to}")).map(|held| columns.map(|at| text(held, at))));
        let truth = BTreeSet::from_iter(account.links(from, to).map(|link| {
            let (labels, types) = (serde_json::json!(link.labels), serde_json::json!(link.type_ids));
            [&link.from as &dyn ToString, &link.to, &link.is_primary, &labels, &types].map(ToString::to_string)
        }));
        let wrong = held.symmetric_difference(&truth).next()?;
        Some(format!("{from} to {to}: {wrong:?} is {}", if held.contains(wrong) { "extra" } else { "missing" }))
    }
}
