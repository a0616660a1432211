//! Links: one row for each pair that HubSpot lists, while neither end is known to be gone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use spoke_hubspot::{Client, Link, Purpose};
use spoke_proto::raw::{Lag, Origin};
use spoke_proto::schema::link;
use spoke_proto::{Result, Row, Schema, Value};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Batch, Update};
use crate::object::Reading;
use crate::select::ChosenLink;
use crate::state::records::{enqueue, held, live_ids};
use crate::state::{Ledger, lag, pairs};

#[derive(Clone)]
pub struct Links {
    pub chosen: ChosenLink,
    pub layout: Arc<Schema>,
    /// Whether the `to` object is read, so that what is held of it is current.
    pub reads_to: bool,
    /// Whether it is also polled, so that a record which is not held may come soon.
    pub polls_to: bool,
}

/// By `from` id.
type Listed = BTreeMap<u64, Vec<Link>>;

impl Links {
    pub(super) async fn read(&self, client: &Client, batch: Batch, reading: Reading) -> Result<Update> {
        let listed = client.links(reading.purpose, &self.chosen.from, &self.chosen.to, &batch.ids).await?;
        let links = self.clone();
        Ok(Box::new(move |ledger| links.apply(ledger, &batch, listed, reading)))
    }

    fn apply(&self, ledger: &mut Ledger, batch: &Batch, listed: Listed, reading: Reading) -> Result<()> {
        let (resend, to) = (reading.resend, &self.chosen.to.name);
        let mut leads_to_unknown = false;
        let (mut live, mut before) = (BTreeSet::new(), BTreeMap::new());
        for range in &batch.ranges {
            live.extend(live_ids(ledger, &self.chosen.from.name, range.clone(), usize::MAX)?);
            before.extend(pairs::held(ledger, &self.layout, range.clone())?);
        }
        let was_asked = |from: u64| batch.ids.binary_search(&from).is_ok();
        let origin = if resend { Origin::Load } else { Origin::Change };
        for (from, links) in listed.into_iter().filter(|(from, _)| was_asked(*from) && live.contains(from)) {
            for link in links {
                let end = if self.reads_to { held(ledger, to, link.to_id)? } else { None };
                if end.is_none_or(|end| end.is_live()) {
                    let (pair, hash) = ([from, link.to_id], hash_of(&link));
                    if before.remove(&pair) != Some(hash) || resend {
                        pairs::put(ledger, &self.layout, pair, hash, row(from, &link), origin);
                        leads_to_unknown |= end.is_none();
                    }
                }
            }
        }
        if leads_to_unknown && self.polls_to && reading.purpose == Purpose::Poll {
            lag::tell(ledger, to, Lag::BehindWith(self.layout.stream.clone()))?;
        }
        for pair in before.into_keys().filter(|[from, _]| was_asked(*from) || !live.contains(from)) {
            pairs::remove(ledger, &self.layout, pair);
        }
        Ok(())
    }

    /// Queues the records that link to these, by reading the association backwards.
    pub(super) async fn find_sources(&self, client: &Client, to_ids: &[u64]) -> Result<Update> {
        let backwards = client.links(Purpose::Poll, &self.chosen.to, &self.chosen.from, to_ids).await?;
        let sources: BTreeSet<_> = backwards.into_values().flatten().map(|link| link.to_id).collect();
        let (object, queue) = (self.chosen.from.name.clone(), self.layout.stream.clone());
        Ok(Box::new(move |ledger| {
            for id in sources {
                if held(ledger, &object, id)?.is_some_and(|held| held.is_live()) {
                    enqueue(ledger, &queue, id);
                }
            }
            Ok(())
        }))
    }
}

pub fn row(from: u64, link: &Link) -> Row {
    let labels: BTreeSet<_> = link.types.iter().filter_map(|kind| kind.label.as_deref()).collect();
    let type_ids: BTreeSet<_> = link.types.iter().map(|kind| kind.type_id).collect();
    let mut row = pairs::key_row([from, link.to_id]);
    row.set(link::IS_PRIMARY, Value::Bool(link.types.iter().any(|kind| kind.is_primary())));
    row.set(link::LABELS, Value::Json(serde_json::json!(labels).to_string()));
    row.set(link::TYPE_IDS, Value::Json(serde_json::json!(type_ids).to_string()));
    row
}

/// Of all that goes into its row, so that a sweep builds rows only for what differs. The types come sorted.
fn hash_of(link: &Link) -> u64 {
    link.types.iter().fold(0, |hash, kind| {
        let hash = xxh3_64_with_seed(&kind.type_id.to_le_bytes(), hash ^ u64::from(kind.is_primary()));
        xxh3_64_with_seed(kind.label.as_deref().unwrap_or_default().as_bytes(), hash)
    })
}
