//! The changes that wait for an event query, and what they wait for.

use std::collections::{BTreeMap, VecDeque};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use spoke_log::{State, prefix_end};
use spoke_proto::schema::object;
use spoke_proto::stored::from_bytes;
use spoke_proto::{Op, Result, StreamKind, Value};

use crate::store::{Change, Store, Stream, keys};

const TAKEN_AT_ONCE: usize = 1000;

/// Changes that cannot be run at once are committed with the state. They run in the order of their versions.
pub struct Queue {
    query: String,
    fresh: VecDeque<Change>,
    /// The version of the oldest change in the state.
    first_stored: Option<i64>,
    /// The streams that the query looks up. For one that is behind: the version that it is at, and since when.
    lookups: BTreeMap<String, Option<(i64, Instant)>>,
    /// Later changes than this version wait for a lookup.
    horizon: i64,
    /// Whether an erasure is an event. It shows the row's key, which must then be no more than ids.
    tells_erasures: bool,
}

impl Queue {
    pub fn open(
        query: &str,
        lookups: impl IntoIterator<Item = String>,
        tells_erasures: bool,
        store: &Store,
    ) -> Result<Self> {
        let lookups = lookups.into_iter().map(|stream| (stream, None)).collect();
        let mut queue = Self {
            query: query.to_owned(),
            fresh: VecDeque::new(),
            first_stored: None,
            lookups,
            horizon: i64::MIN,
            tells_erasures,
        };
        queue.find_first_stored(store)?;
        Ok(queue)
    }

    fn find_first_stored(&mut self, store: &Store) -> Result<()> {
        let first = store.pending.read_under::<Change>(&keys::queue(&self.query), 1)?;
        self.first_stored = first.first().map(|(_, change)| change.version);
        Ok(())
    }

    /// Works out which changes may run. A lookup that has come no further for `patience` holds none back.
    pub fn look_ahead(&mut self, store: &Store, patience: Duration) -> Result<()> {
        self.horizon = i64::MAX;
        for (stream, behind) in &mut self.lookups {
            let since = |version| behind.filter(|(known, _)| *known == version).unwrap_or((version, Instant::now()));
            *behind = store.caught_up_to(stream)?.map(since);
            if let Some((version, _)) = behind.filter(|(_, since)| since.elapsed() < patience) {
                self.horizon = self.horizon.min(version);
            }
        }
        Ok(())
    }

    /// Whether a change may run now.
    pub fn is_ready(&self) -> bool {
        let first = self.first_stored.or(self.fresh.front().map(|change| change.version));
        first.is_some_and(|version| version <= self.horizon)
    }

    pub fn offer(&mut self, change: &Change, store: &mut Store) -> Result<()> {
        let Some(stream) = store.stream(&change.stream).filter(|stream| !is_of_the_past(change, stream)) else {
            return Ok(());
        };
        if !change.cause.is_erasure() {
            self.fresh.extend((!change.cause.is_silent).then(|| as_event(change.clone())));
            return Ok(());
        }
        // Whatever the query selected from an erased row would be a new copy of it.
        self.fresh.retain(|waiting| waiting.key != change.key);
        if self.tells_erasures && !change.cause.is_silent {
            self.fresh.push_back(Change { before: stream.schema().key_row(&change.key), ..change.clone() });
        }
        if self.first_stored.is_some() {
            delete_queued(store, &keys::queue(&self.query), |_, waiting| waiting.key == change.key)?;
            self.find_first_stored(store)?;
        }
        Ok(())
    }

    /// The oldest changes that may run. Whoever does not get through them gives the rest back.
    pub fn take(&mut self, store: &mut Store) -> Result<VecDeque<Change>> {
        if self.first_stored.is_none() {
            let ready = self.fresh.partition_point(|change| change.version <= self.horizon);
            return Ok(self.fresh.drain(..ready).collect());
        }
        let stored = store.pending.read_under::<Change>(&keys::queue(&self.query), TAKEN_AT_ONCE)?;
        let (queue_keys, changes): (Vec<_>, _) =
            stored.into_iter().take_while(|(_, change)| change.version <= self.horizon).unzip();
        queue_keys.into_iter().for_each(|key| store.pending.delete(key));
        self.find_first_stored(store)?;
        Ok(changes)
    }

    pub fn give_back(&mut self, changes: VecDeque<Change>, store: &mut Store) {
        for change in changes {
            store.pending.write(keys::queued(&self.query, change.version), &change);
            self.first_stored = Some(self.first_stored.map_or(change.version, |first| first.min(change.version)));
        }
    }

    /// Must be called before each commit.
    pub fn keep(&mut self, store: &mut Store) {
        let fresh = std::mem::take(&mut self.fresh);
        self.give_back(fresh, store);
    }
}

/// A row that carries on from others is an update of them, and no creation.
fn as_event(mut change: Change) -> Change {
    if let Some(inherited) = change.inherited.take() {
        (change.before, change.cause.op) = (Some(inherited), Op::Update.code().to_owned());
    }
    change
}

/// A poll may come upon an old record before the load does, and that is no creation.
fn is_of_the_past(change: &Change, stream: &Stream) -> bool {
    let created = change
        .after
        .as_ref()
        .filter(|_| stream.schema().kind == StreamKind::Object)
        .and_then(|row| row.get(object::CREATED_AT));
    let is_old = matches!(created, Some(Value::Time(ms)) if *ms < stream.definition().since_ms);
    change.cause.history || (change.cause.is_during_load && change.cause.op == Op::Create.code() && is_old)
}

/// Deletes the waiting changes under `prefix` that `unwanted` picks by their key in the state or their content.
pub fn delete_queued(store: &mut Store, prefix: &[u8], unwanted: impl Fn(&[u8], &Change) -> bool) -> Result<()> {
    let mut found = Vec::new();
    store.pending.scan(prefix, &prefix_end(prefix), &mut |key, value| {
        found.extend(unwanted(key, &from_bytes(value)?).then(|| key.to_vec()));
        Ok(ControlFlow::Continue(()))
    })?;
    found.into_iter().for_each(|key| store.pending.delete(key));
    Ok(())
}
