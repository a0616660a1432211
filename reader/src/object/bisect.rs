//! Finding the records on which search and the reader differ, by halving the ids and counting each half.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use spoke_hubspot::{PAGE, SEARCH_PAGE};
use spoke_proto::Result;

use super::Object;
use super::audit::{Scope, within};
use crate::state::held::Held;
use crate::state::keys::Table;
use crate::state::records::{ALL_IDS, Doubt};

/// Held records in the smallest range, whose ids one search lists with room to spare.
const BUCKET: usize = 180;
/// The ledger is scanned this many records at a time, so that polls get their turns.
const SCAN: usize = 20 * BUCKET;

/// About how many searches it takes to find so many differences among so many records.
pub fn calls(records: u64, differences: u64) -> u64 {
    let buckets = records.div_ceil(BUCKET as u64).max(1);
    (differences * (u64::from((buckets / differences.max(1)).max(1).ilog2()) + 2)).min(2 * buckets)
}

/// A range of ids, and how many of them search should count.
struct Bucket {
    ids: Range<u64>,
    expected: u64,
}

impl Object {
    /// Returns ids on which the two differ, with whether search counts them. A full batch is explained on the way.
    pub(super) async fn bisect(
        &self,
        scope: Scope,
        total: u64,
        doubts: &BTreeMap<u64, Doubt>,
    ) -> Result<Vec<(u64, bool)>> {
        let buckets = self.buckets(scope, doubts).await?;
        let (mut open, mut differing) = (vec![(&buckets[..], total)], Vec::new());
        while let Some((buckets, counted)) = open.pop() {
            let difference = counted.abs_diff(buckets.iter().map(|bucket| bucket.expected).sum());
            if difference == 0 {
                continue;
            }
            if buckets.len() == 1 || counted.div_ceil(SEARCH_PAGE as u64) <= difference {
                self.compare_ids(span(buckets), scope, doubts, &mut differing).await?;
            } else {
                let (low, high) = buckets.split_at(buckets.len() / 2);
                let in_low = self.search_counted(scope, &[within(&span(low))], 0).await?.total;
                open.extend([(high, counted.saturating_sub(in_low)), (low, in_low)]);
            }
        }
        Ok(differing)
    }

    /// They cover every id, and there is at least one.
    async fn buckets(&self, scope: Scope, doubts: &BTreeMap<u64, Doubt>) -> Result<Vec<Bucket>> {
        let mut buckets = Vec::<Bucket>::new();
        let mut rest = ALL_IDS;
        while !rest.is_empty() {
            let (ids, end) = self.expected_ids(rest.clone(), scope, doubts).await?;
            for ids in ids.chunks(BUCKET) {
                let start = buckets.last_mut().map_or(0, |previous| {
                    previous.ids.end = ids[0];
                    ids[0]
                });
                buckets.push(Bucket { ids: start..ALL_IDS.end, expected: ids.len() as u64 });
            }
            rest.start = end;
        }
        buckets.extend(buckets.is_empty().then_some(Bucket { ids: ALL_IDS, expected: 0 }));
        Ok(buckets)
    }

    async fn compare_ids(
        &self,
        mut rest: Range<u64>,
        scope: Scope,
        doubts: &BTreeMap<u64, Doubt>,
        differing: &mut Vec<(u64, bool)>,
    ) -> Result<()> {
        while !rest.is_empty() {
            let hits = self.search_counted(scope, &[within(&rest)], SEARCH_PAGE).await?;
            let more = hits.total > hits.items.len() as u64;
            let mut indexed = BTreeSet::from_iter(hits.items.into_iter().filter(|id| rest.contains(id)));
            let page_end = indexed.last().filter(|_| more).map_or(rest.end, |last| last + 1);
            while rest.start < page_end {
                let (expected, end) = self.expected_ids(rest.start..page_end, scope, doubts).await?;
                differing.extend(expected.into_iter().filter(|id| !indexed.remove(id)).map(|id| (id, false)));
                rest.start = end;
                if rest.start == page_end {
                    differing.extend(indexed.iter().map(|id| (*id, true)));
                }
                if differing.len() >= PAGE {
                    self.explain(std::mem::take(differing), scope).await?;
                }
            }
        }
        Ok(())
    }

    /// The first ids in the range that search should count, and where the part of the range that they cover ends.
    async fn expected_ids(
        &self,
        range: Range<u64>,
        scope: Scope,
        doubts: &BTreeMap<u64, Doubt>,
    ) -> Result<(Vec<u64>, u64)> {
        let (stream, scanned) = (self.name().to_owned(), range.clone());
        let mut ids = (self.services.store)
            .with(move |ledger| {
                let mut ids = Vec::new();
                ledger.scan(Table::Records, &stream, scanned, |[id], held: Held| {
                    ids.extend(held.is_counted(scope.created_before).then_some(id));
                    ids.len() < SCAN
                })?;
                Ok(ids)
            })
            .await?;
        let end = ids.get(SCAN - 1).map_or(range.end, |last| last + 1);
        let explained = doubts.range(range.start..end).filter_map(|(id, doubt)| Some((*id, doubt.indexed?)));
        let explained: BTreeMap<_, _> = explained.collect();
        if !explained.is_empty() {
            ids.retain(|id| !explained.contains_key(id));
            ids.extend(explained.into_iter().filter(|(_, indexed)| *indexed).map(|(id, _)| id));
            ids.sort_unstable();
        }
        Ok((ids, end))
    }
}

fn span(buckets: &[Bucket]) -> Range<u64> {
    buckets[0].ids.start..buckets[buckets.len() - 1].ids.end
}
