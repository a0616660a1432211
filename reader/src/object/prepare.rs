//! Bringing an object's stored state into line with its settings and with HubSpot's property definitions.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use spoke_proto::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::pass::{self, Errand};
use super::poll::Cursor;
use super::{OVERLAP_MS, Object};
use crate::Mode;
use crate::shape::{Definitions, Fingerprint, Shape};
use crate::state::keys::Note;
use crate::state::records::{Records, Summary};

/// Kept so that a restart polls at once, and knows what its rows were made with.
#[derive(Serialize, Deserialize)]
struct Defined {
    definitions: Definitions,
    /// A hash of the settings that name properties.
    settings: u64,
    shape: Fingerprint,
}

impl Object {
    pub async fn prepare(&self) -> Result<()> {
        let _defining = self.defining.lock().await;
        if self.is_prepared() {
            return Ok(());
        }
        let stored = self.records(|records| records.note::<Defined>(Note::Definitions)).await?;
        let shape = match stored.filter(|stored| stored.settings == self.settings_hash() && self.summary().loaded) {
            Some(stored) => Arc::new(Shape::new(&self.chosen, &stored.definitions)),
            None => self.define().await?,
        };
        let (now_ms, mode) = (self.now_ms(), self.chosen.mode);
        let since_ms = self.chosen.since_ms(now_ms);
        let cursor = self.records(move |records| set_window(records, mode, since_ms, now_ms)).await?;
        self.memory.lock().changed_ms = cursor.changed_ms;
        self.services.status(self.name(), |status| status.rejected = self.summary().rejected);
        self.shape.get_or_init(|| Mutex::new(shape));
        self.pace();
        Ok(())
    }

    /// Looks for added, removed and retyped properties, unless this process did so less than `age_ms` ago.
    pub(super) async fn redefine(&self, age_ms: i64) -> Result<()> {
        let _defining = self.defining.lock().await;
        let defined = self.memory.lock().defined;
        if defined.is_none_or(|then| self.services.ms_since(then) >= age_ms) {
            self.define().await?;
        }
        Ok(())
    }

    async fn define(&self) -> Result<Arc<Shape>> {
        let (asked, settings) = (self.services.now(), self.settings_hash());
        let definitions = Definitions::fetch(&self.services.client, &self.chosen).await?;
        let stored = self.records(|records| records.note::<Defined>(Note::Definitions)).await?;
        // A property that HubSpot removes later must not stop the reader, so names are checked only when they are new.
        if stored.as_ref().is_none_or(|stored| stored.settings != settings) {
            definitions.check(&self.chosen)?;
        }
        let unchanged = stored.as_ref().filter(|old| old.settings == settings).is_some_and(|old| {
            old.definitions == definitions || self.must_additions_wait() && definitions.includes(&old.definitions)
        });
        let shape = match self.is_prepared() && unchanged {
            true => self.shape(),
            false => Arc::new(Shape::new(&self.chosen, &definitions)),
        };
        let size = shape.check_size();
        self.memory.lock().too_wide = size.is_err();
        size?;
        if !unchanged {
            let errand = stored.and_then(|stored| errand_after(stored.shape, shape.fingerprint));
            let defined = Defined { definitions, settings, shape: shape.fingerprint };
            // First the flag, so that no row in the new shape passes for a recalculation; then the shape; then the
            // request, so that the backfill reads nothing in the old one.
            self.records(move |records| {
                records.summary.backfilling |= errand.is_some();
                Ok(())
            })
            .await?;
            if let Some(current) = self.shape.get() {
                *current.lock() = shape.clone();
            }
            self.records(move |records| {
                records.set_note(Note::Definitions, &defined);
                records.summary.backfilling |= errand.is_some();
                errand.map_or(Ok(()), |errand| pass::request(records, errand))
            })
            .await?;
            if errand.is_some() {
                tracing::info!(stream = self.name(), "the properties have changed: filling in existing records");
                self.memory.lock().backfill_asked = Some(asked);
                self.bells.pass.notify_one();
                self.rouse_followers();
            }
        }
        self.memory.lock().defined = Some(asked);
        Ok(shape)
    }

    /// Each new property costs a read of every record, so a day on which people add many could take the calls of polls
    /// and syncs. While the budget is short, a large object takes them in together, once in each `full_sweep`.
    fn must_additions_wait(&self) -> bool {
        let asked = self.memory.lock().backfill_asked;
        self.is_prepared()
            && asked.is_some_and(|then| self.services.ms_since(then) < self.chosen.full_sweep.ms())
            && self.size().pass_calls() > self.services.client.budget().allowed / 100
            && self.pace().0.sweeps > 1.0
    }

    fn settings_hash(&self) -> u64 {
        let (settings, mask) = (&self.chosen.settings, &self.chosen.mask);
        let named = (&settings.properties, &settings.exclude_properties, &settings.history, settings.sensitive, mask);
        xxh3_64(format!("{named:?}").as_bytes())
    }
}

/// Hashes cannot tell which rows a change of read-time columns touches, so then all are sent.
fn errand_after(old: Fingerprint, new: Fingerprint) -> Option<Errand> {
    match (old.read_time != new.read_time, old.compared != new.compared) {
        (true, _) => Some(Errand::Load),
        (false, true) => Some(Errand::Backfill),
        (false, false) => None,
    }
}

/// Begins the first load, or reads what a wider window now takes in. A narrower one deletes nothing.
fn set_window(records: &mut Records, mode: Mode, since_ms: Option<i64>, now_ms: i64) -> Result<Cursor> {
    let stored = records.note::<Cursor>(Note::Poll)?;
    let summary = records.summary;
    let narrowed_mid_load = !summary.loaded && summary.since_ms.is_none() && since_ms.is_some();
    if let Some(cursor) = stored.filter(|_| since_ms >= summary.since_ms && !narrowed_mid_load) {
        return Ok(cursor);
    }
    // Polling starts from the load's start, so an edit to a record that was already loaded still arrives.
    let cursor = Cursor::at(stored.map_or(now_ms, |cursor| cursor.ms).min(since_ms.unwrap_or(now_ms)));
    records.set_note(Note::Poll, &cursor);
    records.summary = Summary {
        since_ms,
        past_ms: match (summary.loaded, mode) {
            (true, _) => now_ms,
            (false, Mode::Incremental) => i64::MIN,
            (false, _) => i64::MAX,
        },
        unannounced: summary.unannounced || stored.is_none(),
        young_ms: if stored.is_some() { summary.young_ms } else { now_ms - OVERLAP_MS },
        ..summary
    };
    if !summary.loaded {
        records.clear_note(Note::Pass);
        records.clear_note(Note::Requested);
    }
    if since_ms.is_none() {
        pass::request(records, Errand::Load)?;
    }
    Ok(cursor)
}
