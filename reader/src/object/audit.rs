//! What follows a poll: the count audit, and the slower checks for what a poll cannot see.
//!
//! Archiving and erasing move no modified time, but they do lower search's `total`. The audit compares that with the
//! live records held, leaving out on both sides those too young to be surely indexed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use spoke_hubspot::{Filter, Hits, PAGE, Purpose, Search};
use spoke_proto::Result;

use super::{OVERLAP_MS, Object, bisect};
use crate::cost::{BIN_PAGES_PER_LOOKBACK, pages};
use crate::services::{due_after, has_passed, slowed};
use crate::state::keys::{Note, Table};
use crate::state::records::{ALL_IDS, Doubt, Records, Shelf};

/// Doubts that nobody has looked into only save a bisection, so a mass deletion need not fill memory with them.
const SUSPECTS: usize = 10_000;

/// When each slower check was last begun.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Checks {
    reread_ms: i64,
    bin_ms: i64,
}

/// The records that one audit counts.
#[derive(Clone, Copy)]
pub(super) struct Scope {
    pub created_before: i64,
    undated: bool,
}

/// The reader's side of the comparison.
struct Expectation {
    scope: Scope,
    /// What search should count, allowing for the differences that are explained.
    total: i64,
    doubts: BTreeMap<u64, Doubt>,
}

impl Object {
    /// Does whatever is due after the latest poll.
    pub async fn audit(&self) -> Result<()> {
        if !self.memory.lock().audit_due {
            return Ok(());
        }
        // A poll that ends from here on asks for another audit. After an error, so does this one.
        self.memory.lock().audit_due = false;
        let checked = self.check().await;
        self.memory.lock().audit_due |= checked.is_err();
        checked
    }

    #[tracing::instrument(name = "reader.audit", skip_all, fields(stream = self.name()))]
    async fn check(&self) -> Result<()> {
        let (now_ms, summary) = (self.now_ms(), self.summary());
        let stored = self.records(|records| records.note::<Checks>(Note::Checks)).await?;
        let first_ms = if summary.past_ms > 0 { summary.past_ms.min(now_ms) } else { now_ms };
        let mut checks = stored.unwrap_or(Checks { reread_ms: first_ms, bin_ms: first_ms });
        let lookback = self.chosen.lookback;
        let period_ms = due_after(&self.services.ctx, slowed(lookback, self.pace().1.sqrt()));
        let rereading = has_passed(now_ms - checks.reread_ms, period_ms);
        if rereading {
            self.redefine(period_ms / 2).await?;
            if self.is_searchable() {
                self.reread_since(checks.reread_ms - lookback.ms()).await?;
            }
            checks.reread_ms = now_ms;
        }
        // Only the bin shows that an archived record was erased, or any archive where counts cannot be compared.
        let bin_pages = pages(summary.archived);
        let bin_due = match summary.complete {
            true => {
                let periods = bin_pages.div_ceil(BIN_PAGES_PER_LOOKBACK) as i64;
                summary.archived > 0 && has_passed(now_ms - checks.bin_ms, period_ms.saturating_mul(periods))
            }
            false => summary.live + summary.archived > 0 && self.is_listing_due(checks.bin_ms, bin_pages + 1),
        };
        if bin_due {
            self.check_shelf(Shelf::Bin, Purpose::Audit).await?;
            checks.bin_ms = now_ms;
        }
        // An object with no records has none to lose.
        if summary.complete && self.is_searchable() && (rereading || summary.live + summary.archived > 0) {
            self.compare_counts(rereading).await?;
        }
        if rereading || bin_due || stored.is_none() {
            self.services.store.put(Note::Checks.key(self.name()), checks).await?;
        }
        Ok(())
    }

    async fn compare_counts(&self, recheck_all: bool) -> Result<()> {
        let mut expected = self.expectation().await?;
        // If the index caught up on an explained difference unseen, a deletion at the same time would cancel out.
        let fresh_ms = if recheck_all { i64::MIN } else { self.now_ms() - OVERLAP_MS };
        let fresh = expected.doubts_where(|doubt| doubt.indexed.is_some() && doubt.since_ms >= fresh_ms);
        if !fresh.is_empty() {
            expected = self.recheck(&fresh, expected.scope).await?;
        }
        let scope = expected.scope;
        let total = self.search_counted(scope, &[], 0).await?.total as i64;
        if total != expected.total {
            let others = expected.doubts_where(|_| true).into_iter().filter(|id| fresh.binary_search(id).is_err());
            expected = self.recheck(&others.collect::<Vec<_>>(), scope).await?;
        }
        if total < expected.total && self.is_bin_cheaper((expected.total - total) as u64) {
            self.check_shelf(Shelf::Bin, Purpose::Audit).await?;
            expected = self.expectation().await?;
            if total != expected.total {
                expected = self.recheck(&expected.doubts_where(|doubt| doubt.indexed.is_none()), scope).await?;
            }
        }
        if total == expected.total {
            return self.forget_old_doubts(&expected).await;
        }
        let differing = self.bisect(scope, total as u64, &expected.doubts).await?;
        self.explain(differing, scope).await?;
        self.services.store.flush().await
    }

    /// The bin may not explain the difference, so it must cost well under a bisection.
    fn is_bin_cheaper(&self, missing: u64) -> bool {
        let summary = self.summary();
        !self.is_bin_unlistable() && 2 * pages(summary.archived + missing) <= bisect::calls(summary.live, missing)
    }

    async fn expectation(&self) -> Result<Expectation> {
        let stream = self.name().to_owned();
        self.records(move |records| {
            let summary = records.summary;
            let scope = Scope { created_before: summary.young_ms, undated: summary.undated > 0 };
            let (mut doubts, mut total) = (BTreeMap::new(), summary.live as i64);
            records.young(|_| {
                total -= 1;
                true
            })?;
            records.ledger.scan(Table::Doubts, &stream, ALL_IDS, |[id], doubt: Doubt| {
                doubts.extend((doubt.indexed.is_some() || doubts.len() < SUSPECTS).then_some((id, doubt)));
                true
            })?;
            for (id, doubt) in &doubts {
                if let Some(indexed) = doubt.indexed {
                    total += i64::from(indexed) - i64::from(is_counted(records, *id, scope)?);
                }
            }
            Ok(Expectation { scope, total, doubts })
        })
        .await
    }

    /// Asks search about these records alone.
    async fn recheck(&self, ids: &[u64], scope: Scope) -> Result<Expectation> {
        for ids in ids.chunks(PAGE) {
            let among = Filter::any_of(Filter::ID, ids.iter().map(u64::to_string).collect());
            let indexed = BTreeSet::from_iter(self.search_counted(scope, &[among], PAGE).await?.items);
            let observed = ids.iter().map(|id| (*id, indexed.contains(id))).collect();
            self.explain(self.note_differences(observed, scope).await?, scope).await?;
        }
        self.expectation().await
    }

    /// Reads the records on which search and the reader differ. Where they still do, the index is behind.
    pub(super) async fn explain(&self, differing: Vec<(u64, bool)>, scope: Scope) -> Result<()> {
        let ids: Vec<_> = differing.iter().map(|(id, _)| *id).collect();
        self.fetch(&ids, Shelf::Live, Purpose::Audit.into()).await?;
        let (stream, now_ms) = (self.name().to_owned(), self.now_ms());
        let unexplained = self.note_differences(differing, scope).await?;
        self.records(move |records| {
            for (id, indexed) in unexplained {
                let earlier = records.ledger.get::<Doubt>(&Table::Doubts.key(&stream, &[id]))?;
                let since_ms = earlier.map_or(now_ms, |doubt| doubt.since_ms);
                records.doubt(id, Some(Doubt { since_ms, indexed: Some(indexed) }));
            }
            Ok(())
        })
        .await
    }

    /// Takes ids with whether search counts them. Clears the doubt on those where it agrees, and returns the others.
    async fn note_differences(&self, observed: Vec<(u64, bool)>, scope: Scope) -> Result<Vec<(u64, bool)>> {
        self.records(move |records| {
            let mut differing = Vec::new();
            for (id, indexed) in observed {
                if indexed == is_counted(records, id, scope)? {
                    records.doubt(id, None);
                } else {
                    differing.push((id, indexed));
                }
            }
            Ok(differing)
        })
        .await
    }

    async fn forget_old_doubts(&self, expected: &Expectation) -> Result<()> {
        let old_ms = self.now_ms() - OVERLAP_MS;
        let old = expected.doubts_where(|doubt| doubt.indexed.is_none() && doubt.since_ms < old_ms);
        self.records(move |records| {
            old.into_iter().for_each(|id| records.doubt(id, None));
            Ok(())
        })
        .await
    }

    /// Searches the audited records that also meet `filters`, for their count and the first `limit` ids.
    pub(super) async fn search_counted(&self, scope: Scope, filters: &[Filter], limit: usize) -> Result<Hits<u64>> {
        let shape = self.shape();
        let with = |extra: Option<Filter>| Vec::from_iter(filters.iter().cloned().chain(extra));
        let dated = with(shape.created.as_deref().map(|created| Filter::new(created, "LT", scope.created_before)));
        let undated =
            shape.created.as_deref().filter(|_| scope.undated).map(|created| with(Some(Filter::unset(created))));
        let search = Search { filters: &dated, or_filters: &undated.unwrap_or_default(), limit, ..Search::default() };
        self.services.client.search(Purpose::Audit, &self.chosen.kind, &search, |record| record.id).await
    }
}

impl Expectation {
    fn doubts_where(&self, wanted: impl Fn(&Doubt) -> bool) -> Vec<u64> {
        self.doubts.iter().filter(|(_, doubt)| wanted(doubt)).map(|(id, _)| *id).collect()
    }
}

fn is_counted(records: &Records, id: u64, scope: Scope) -> Result<bool> {
    Ok(records.held(id)?.is_some_and(|held| held.is_counted(scope.created_before)))
}

/// The filter for a range of ids.
pub(super) fn within(ids: &Range<u64>) -> Filter {
    Filter::between(Filter::ID, ids.start, (ids.end - 1).min(i64::MAX as u64))
}
