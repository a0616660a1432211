//! Direct reads by id: the only evidence that a record was archived, restored, merged away or erased.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::try_join_all;
use spoke_hubspot::{BatchRead, PAGE};
use spoke_proto::Result;

use super::{Object, Reading};
use crate::shape::Shape;
use crate::state::Ticket;
use crate::state::held::Standing;
use crate::state::records::{Shelf, Snapshot};

/// A record that keeps changing while it is read is left to the next poll.
const ROUNDS: usize = 4;

/// What one batch read left open.
#[derive(Default)]
struct Open {
    not_found: Vec<u64>,
    /// Neither returned nor named as not found, and not listed by a survivor: merged into a record yet unknown.
    forwarded: Vec<u64>,
    stale: Vec<u64>,
}

impl Object {
    /// Reads these records and sends what became of them. `likely` is where to look first.
    pub async fn fetch(&self, ids: &[u64], likely: Shelf, reading: Reading) -> Result<()> {
        try_join_all(ids.chunks(PAGE).map(|ids| self.fetch_batch(ids, likely, reading))).await.map(drop)
    }

    async fn fetch_batch(&self, ids: &[u64], likely: Shelf, reading: Reading) -> Result<()> {
        let mut ids = ids.to_vec();
        for _ in 0..ROUNDS {
            if !ids.is_empty() {
                ids = self.locate(ids, likely, reading).await?;
            }
        }
        Ok(())
    }

    /// Returns the ids whose replies were stale.
    async fn locate(&self, mut ids: Vec<u64>, likely: Shelf, reading: Reading) -> Result<Vec<u64>> {
        let (asked, mut stale) = (self.services.store.ticket(), Vec::new());
        let other = if likely == Shelf::Live { Shelf::Bin } else { Shelf::Live };
        // The third look finds a record that moved from one shelf to the other between the first two.
        for shelf in [likely, other, likely] {
            let open = self.read(&ids, shelf, reading).await?;
            ids = open.not_found;
            stale.extend(open.stale);
            for id in open.forwarded {
                let alone = self.read(&[id], shelf, reading).await?;
                stale.extend(alone.stale.into_iter().chain(alone.not_found));
            }
            if ids.is_empty() {
                break;
            }
        }
        if !ids.is_empty() {
            let layout = self.shape().layout.clone();
            let ((), lost) = self
                .change_records(move |records| {
                    records.declare(&layout);
                    ids.into_iter().try_for_each(|id| records.lose(id, asked, reading.resend))
                })
                .await?;
            stale.extend(lost.stale);
        }
        stale.truncate(PAGE);
        Ok(stale)
    }

    async fn read(&self, ids: &[u64], shelf: Shelf, reading: Reading) -> Result<Open> {
        let services = &self.services;
        let _room = services.room(reading.purpose, self.shape().names.len()).await;
        let (asked, shape) = (services.store.ticket(), self.shape());
        let request = BatchRead { ids, properties: &shape.names, archived: shelf == Shelf::Bin, history: &[] };
        let snapshot = |record: &spoke_hubspot::Record| shape.snapshot(record);
        let batch = services.client.batch_read(reading.purpose, &self.chosen.kind, &request, snapshot).await?;

        let answered: BTreeSet<_> = batch.items.iter().map(|item| item.id).chain(batch.not_found.clone()).collect();
        let absent: Vec<_> = ids.iter().copied().filter(|id| !answered.contains(id)).collect();
        // One id that comes back as another was merged into it, whether or not the survivor lists it.
        let sole_survivor = if let ([_], [item]) = (ids, &*batch.items) { Some(item.id) } else { None };
        let not_found = batch.not_found.into_iter().filter(|id| ids.contains(id)).collect();
        let stale = self.take(batch.items, &shape, asked, reading).await?;
        if absent.is_empty() {
            return Ok(Open { not_found, stale, ..Open::default() });
        }
        let forwarded = self.records(move |records| {
            let mut forwarded = Vec::new();
            for id in absent {
                match (sole_survivor, records.held(id)?.map(|held| held.standing)) {
                    (Some(into), _) | (_, Some(Standing::Merged { into })) => {
                        records.merge(into, &[id], reading.resend)?
                    }
                    _ => forwarded.push(id),
                }
            }
            Ok(forwarded)
        });
        Ok(Open { not_found, stale, forwarded: forwarded.await? })
    }

    /// Applies records that were read directly, and returns the ids of those that must be read again.
    pub(super) async fn take(
        &self,
        snapshots: Vec<Snapshot>,
        shape: &Arc<Shape>,
        asked: Ticket,
        reading: Reading,
    ) -> Result<Vec<u64>> {
        let layout = shape.layout.clone();
        let ((), applied) = self
            .change_records(move |records| {
                records.declare(&layout);
                snapshots.into_iter().try_for_each(|snapshot| records.apply(snapshot, asked, reading.resend))
            })
            .await?;
        Ok(applied.stale)
    }
}
