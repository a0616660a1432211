//! One stream's tables in a target, and this writer's view of their bookkeeping.

mod claim;
mod prepare;
mod write;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use claim::{find_claim, may_have};
pub use prepare::{Order, Survey};
use spoke_log::{Partition, Positions};
use spoke_proto::Result;
use spoke_proto::codec::Codec;

use super::books::{Claim, Notes, Progress, Refill};
use super::plan::Table;
use super::store::Store;

/// Drop it after any error: it may be ahead of a transaction that was rolled back.
pub struct StreamTables {
    codec: Arc<Codec>,
    topic: String,
    claim: Claim,
    current: Table,
    history: Option<Table>,
    /// The notes that `progress` was read from.
    notes: Notes,
    /// Of this writer's partitions, by index.
    progress: BTreeMap<i32, Progress>,
    /// Where a refill has read enough: the ends of the partitions, once the stream had loaded.
    goal: Option<Positions>,
}

impl StreamTables {
    pub fn codec(&self) -> &Arc<Codec> {
        &self.codec
    }

    pub fn positions(&self) -> Positions {
        self.progress.iter().map(|(&index, progress)| (Partition::new(&self.topic, index), progress.offset)).collect()
    }

    pub fn is_refilling(&self) -> bool {
        self.claim.refill != Refill::None
    }

    /// Whether this writer's share of a refill is read and not yet recorded as such.
    pub fn has_reached_goal(&self) -> bool {
        self.is_refilling()
            && self.progress.values().any(|progress| !progress.filled)
            && self.goal.as_ref().is_some_and(|goal| spoke_log::read::reached(&self.positions(), goal))
    }

    pub fn has_obeyed(&self, order: &Order) -> bool {
        self.claim.commands.contains_key(&order.id)
    }

    fn save_progress(&mut self, store: &mut dyn Store) -> Result<()> {
        let prefix = self.claim.progress_prefix();
        self.notes.save(store, self.progress.iter().map(|(index, progress)| (format!("{prefix}{index}"), progress)))
    }
}

/// Whether the table still has the rows that these partitions last wrote.
fn is_witnessed<'a>(
    store: &mut dyn Store,
    table: &Table,
    progress: impl Iterator<Item = &'a Progress>,
) -> Result<bool> {
    for (key, version) in progress.filter_map(|progress| progress.witness.as_ref()) {
        if store.version_of(table, key)? < Some(*version) {
            return Ok(false);
        }
    }
    Ok(true)
}
