//! Changing a row, and the event that says so.

use serde::{Deserialize, Serialize};
use spoke_log::{Headers, Record};
use spoke_proto::raw::Origin;
use spoke_proto::schema::{VERSION, object};
use spoke_proto::{Error, Event, Op, Reason, Result, Row, Schema, StreamKind, Value, time};

use super::{Store, declared, keys, register};

/// A committed or pending change, as queries see it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub stream: String,
    pub key: String,
    pub before: Option<Row>,
    pub after: Option<Row>,
    /// For a row that is new to its key and yet carries on from others, what event queries take to have come before.
    pub inherited: Option<Row>,
    pub cause: Cause,
    pub version: i64,
    pub source_ms: i64,
}

/// An event's `op` and `reason`, in a form that can be stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cause {
    pub op: String,
    pub reason: Option<String>,
    /// It tells of the past, not of something that just happened.
    pub history: bool,
    pub is_during_load: bool,
    /// It is only there to clear the key's past, and fires no event query.
    pub is_silent: bool,
}

/// A row that erasing some other row must reach: the value under [`keys::made`].
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Made {
    pub stream: String,
    pub key: String,
    /// It is a group that the other row left empty. Once others fill it again, it is theirs.
    pub only_if_gone: bool,
}

impl Made {
    pub fn new(stream: &str, key: &str) -> Self {
        Self { stream: stream.to_owned(), key: key.to_owned(), only_if_gone: false }
    }
}

impl Cause {
    pub fn is_erasure(&self) -> bool {
        self.reason.as_deref() == Some(Reason::Erased.name())
    }
}

impl Store {
    /// Makes `row`, at the public schema's positions, the row of its key. Emits nothing if it already is.
    pub fn put(&mut self, name: &str, mut row: Row, origin: Origin) -> Result<()> {
        let stream = declared(&mut self.streams, name)?;
        let key = stream.schema().key_of(&row);
        if let Some(reload) = stream.progress.reload {
            self.pending.write(keys::seen(name, &key), &reload);
        }
        let before: Option<Row> = self.pending.read(&keys::row(name, &key))?;
        if stream.schema().kind == StreamKind::Object {
            keep_merge_flags(&mut row, before.as_ref());
        }
        let (op, reason) = classify(stream.schema(), before.as_ref(), &row, origin);
        let is_new_record = op == Op::Create && stream.schema().kind == StreamKind::Object;
        let inherited = if is_new_record { self.before_merge(name, &key, &row)? } else { None };
        let reason = reason.or(inherited.is_some().then_some(Reason::Merged));
        if let Some(change) = self.change(name, key, before, Some(row), op, reason)? {
            change.inherited = inherited;
        }
        Ok(())
    }

    /// The held records that were merged into a minted id, as one row. It has each of the survivor's values that any
    /// of them had, so only what is new to all of them counts as changed.
    fn before_merge(&self, name: &str, id: &str, survivor: &Row) -> Result<Option<Row>> {
        let mut all: Option<Row> = None;
        for (_, loser) in self.pending.read_under::<String>(&keys::merged(name, id, ""), usize::MAX)? {
            let Some(mut loser) = self.row(name, &loser)? else { continue };
            keep_merge_flags(&mut loser, None);
            let all = all.get_or_insert_with(|| loser.clone());
            for at in survivor.changed_from(all).into_iter().filter(|&at| loser.get(at) == survivor.get(at)) {
                match survivor.get(at) {
                    Some(value) => all.set(at, value.clone()),
                    None => drop(all.take(at)),
                }
            }
        }
        Ok(all)
    }

    /// [`Self::put`] for a row at the positions of the stream's layout.
    pub fn put_laid_out(&mut self, name: &str, row: Row, origin: Origin) -> Result<()> {
        let row = self.project(name, row)?;
        self.put(name, row, origin)
    }

    /// Moves a row from the positions of the stream's layout to the public schema's.
    pub fn project(&mut self, name: &str, row: Row) -> Result<Row> {
        let row = declared(&mut self.streams, name)?.project(row);
        row.ok_or_else(|| Error::failed(format!("a row does not fit the layout of \"{name}\"")))
    }

    /// Deletes a key as an erasure, so that its past goes too, even if its row has left. `successor` then takes it.
    pub fn wipe(&mut self, name: &str, key: &str, successor: Option<Row>) -> Result<()> {
        let held = self.row(name, key)?;
        let before = match held.clone() {
            Some(row) => row,
            None => {
                let stream = declared(&mut self.streams, name)?;
                let mut row = stream.schema().key_row(key).unwrap_or_default();
                row.set(VERSION, Value::Integer(self.clocks.version));
                // The delete takes one off.
                stream.progress.rows += 1;
                row
            }
        };
        if let Some(change) = self.change(name, key.to_owned(), Some(before), None, Op::Delete, Some(Reason::Erased))? {
            change.cause.is_silent = held.is_none() || successor.is_some();
        }
        let Some(row) = successor else { return Ok(()) };
        let is_same = held.as_ref().is_some_and(|held| row.changed_from(held).is_empty());
        // The values that differ may be the erased ones.
        let inherited = held.map(|held| held.into_iter().filter(|(at, value)| row.get(*at) == Some(value)).collect());
        if let Some(change) = self.change(name, key.to_owned(), None, Some(row), Op::Create, None)? {
            (change.inherited, change.cause.is_silent) = (inherited, is_same);
        }
        Ok(())
    }

    /// Replaces a row that is held, for a reason that the processor found itself.
    pub fn update(&mut self, name: &str, key: &str, before: Row, after: Row, reason: Reason) -> Result<()> {
        self.change(name, key.to_owned(), Some(before), Some(after), Op::Update, Some(reason)).map(drop)
    }

    /// Deletes the row of this key, if there is one.
    pub fn remove(&mut self, name: &str, key: &str, reason: Option<Reason>) -> Result<()> {
        let Some(before) = self.row(name, key)? else { return Ok(()) };
        if self.progress(name)?.reload.is_some() {
            self.pending.delete(keys::seen(name, key));
        }
        self.change(name, key.to_owned(), Some(before), None, Op::Delete, reason).map(drop)
    }

    /// Sends a row that is held to a topic that has lost it, under the version that it has.
    pub fn resend(&mut self, name: &str, key: &str, row: Row) -> Result<()> {
        let (version, now) = (row.version(), time::now_ms());
        let event = Event {
            op: Op::Read,
            before: None,
            after: Some(row),
            changed: Vec::new(),
            reason: None,
            version,
            source_ms: now,
            ts_ms: now,
        };
        self.publish(name, key, &event, false)
    }

    /// Writes a row, and the indexes over it, to the state alone.
    pub fn hold(&mut self, name: &str, key: &str, before: Option<&Row>, after: Option<&Row>) -> Result<()> {
        let stream = declared(&mut self.streams, name)?;
        match after {
            Some(row) => self.pending.write(keys::row(name, key), row),
            None => self.pending.delete(keys::row(name, key)),
        }
        let rows = &mut stream.progress.rows;
        *rows = (*rows + u64::from(after.is_some())).saturating_sub(before.is_some().into());

        let [old, new] = [before, after].map(|row| stream.source_of(row?));
        if old != new {
            old.inspect(|(object, id)| self.pending.delete(keys::made(object, id, name, key)));
            new.inspect(|(object, id)| self.pending.write(keys::made(object, id, name, key), &Made::new(name, key)));
        }
        let is_object = stream.schema().kind == StreamKind::Object;
        let [old, new] = [before, after].map(|row| row.filter(|_| is_object)?.text(object::MERGED_INTO));
        if old != new {
            old.inspect(|survivor| self.pending.delete(keys::merged(name, survivor, key)));
            new.inspect(|survivor| self.pending.write(keys::merged(name, survivor, key), key));
        }
        Ok(())
    }

    /// Returns the change as queries will see it, if any reads the stream.
    fn change(
        &mut self,
        name: &str,
        key: String,
        before: Option<Row>,
        mut after: Option<Row>,
        op: Op,
        reason: Option<Reason>,
    ) -> Result<Option<&mut Change>> {
        let changed = after.as_ref().zip(before.as_ref()).map(|(after, before)| after.changed_from(before));
        if changed.as_ref().is_some_and(Vec::is_empty) {
            return Ok(None);
        }
        let ts_ms = time::now_ms();
        let version = (self.clocks.version + 1).max(ts_ms * 1000);
        self.clocks.version = version;
        if let Some(row) = &mut after {
            row.set(VERSION, Value::Integer(version));
        }
        let had_left = reason == Some(Reason::Erased) && self.row(name, &key)?.is_none();
        self.hold(name, &key, before.as_ref(), after.as_ref())?;

        let stream = declared(&mut self.streams, name)?;
        let (watched, is_object) = (stream.watched, stream.schema().kind == StreamKind::Object);
        let is_during_load = !stream.is_loaded();
        let own_time = after.as_ref().filter(|_| is_object).and_then(|row| time_of_change(row, reason));
        let source_ms = own_time.unwrap_or(self.message_ms);
        let event =
            Event { op, before, after, changed: changed.unwrap_or_default(), reason, version, source_ms, ts_ms };
        self.publish(name, &key, &event, had_left)?;
        if watched {
            let reason = reason.map(|reason| reason.name().to_owned());
            let cause = Cause {
                op: op.code().to_owned(),
                reason,
                history: event.is_history(),
                is_during_load,
                is_silent: false,
            };
            let Event { before, after, .. } = event;
            self.changes.push(Change {
                stream: name.to_owned(),
                key,
                before,
                after,
                inherited: None,
                cause,
                version,
                source_ms,
            });
        }
        Ok(self.changes.last_mut().filter(|_| watched))
    }

    /// A row that `had_left` gets only a tombstone, since consumers that keep totals would take it off twice.
    fn publish(&mut self, name: &str, key: &str, event: &Event, had_left: bool) -> Result<()> {
        let stream = declared(&mut self.streams, name)?;
        register(&self.ctx, stream)?;
        let mut send = |value, version| {
            let headers = Headers { trace: self.trace.clone(), version, erased: had_left };
            self.pending.send(Record { topic: stream.topic.clone(), key: key.into(), value, headers });
        };
        if !had_left {
            send(Some(stream.codec.encode(self.ctx.format, event)), None);
            stream.events[event.op as usize] += 1;
        }
        if event.op == Op::Delete {
            send(None, Some(event.version));
        }
        Ok(())
    }
}

/// A merge cannot be undone, and only the processor knows of it, so no later read takes the flags off.
fn keep_merge_flags(row: &mut Row, before: Option<&Row>) {
    let survivor = before.and_then(|before| before.text(object::MERGED_INTO));
    row.set(object::ARCHIVED, Value::Bool(row.flag(object::ARCHIVED)));
    row.set(object::MERGED, Value::Bool(survivor.is_some()));
    row.set(object::MERGED_INTO, survivor.unwrap_or_default());
}

fn classify(schema: &Schema, before: Option<&Row>, after: &Row, origin: Origin) -> (Op, Option<Reason>) {
    let archived = |row: &Row| schema.kind == StreamKind::Object && row.flag(object::ARCHIVED);
    match (before.map(archived), archived(after), origin) {
        (None, _, Origin::Load | Origin::Backfill) => (Op::Read, None),
        (None, is_archived, _) => (Op::Create, is_archived.then_some(Reason::Archived)),
        (Some(false), true, _) => (Op::Update, Some(Reason::Archived)),
        (Some(true), false, _) => (Op::Update, Some(Reason::Restored)),
        (_, _, Origin::Load | Origin::Backfill) => (Op::Update, Some(Reason::Backfilled)),
        (_, _, Origin::Recalculation) => (Op::Update, Some(Reason::Recalculated)),
        (_, _, Origin::Change) => (Op::Update, None),
    }
}

/// When a record says that the change happened, for the changes that move one of its times.
fn time_of_change(row: &Row, reason: Option<Reason>) -> Option<i64> {
    let column = match reason {
        None | Some(Reason::Restored) => object::UPDATED_AT,
        Some(Reason::Archived) => object::ARCHIVED_AT,
        Some(_) => return None,
    };
    if let Value::Time(ms) = row.get(column)? { Some(*ms) } else { None }
}
