//! `spoke verify` for one sync: what its ledger holds as sent, against what HubSpot has.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use spoke_hubspot::{Client, Purpose};
use spoke_log::{Commit, Log, read};
use spoke_proto::command::Action;
use spoke_proto::{Error, Result};

use super::destination::{Destination, Target};
use super::hub::Hub;
use super::ledger::{Book, Entry, Queue, Table, stage_name};
use super::lookup::{Lookup, Whereabouts};
use super::send::read_pairs;
use super::settings::{Mode, SyncSettings};

const DIFFERENCES_KEPT: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SyncVerification {
    /// Rows compared with HubSpot. It cannot be asked for events, so a sync of events has none.
    pub checked: u64,
    /// Changes that are queued, held, or not yet read from the stream.
    pub in_flight: u64,
    /// Rows in `rejects`, which are not compared.
    pub set_aside: u64,
    pub differing: u64,
    /// The first of them.
    pub differences: Vec<Difference>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    pub key: String,
    /// It names properties, not their values.
    pub what: String,
}

impl SyncVerification {
    /// The command that mends the differences.
    pub fn repair(&self, sync: &str) -> Option<Action> {
        let all_known = self.differing == self.differences.len() as u64;
        let keys = self.differences.iter().filter(|_| all_known).map(|difference| difference.key.clone()).collect();
        (self.differing > 0).then(|| Action::ResendSync { sync: sync.to_owned(), keys })
    }
}

/// Changes nothing, and does not disturb a running sync.
pub async fn verify(
    log: Arc<dyn Log>,
    client: &Client,
    name: &str,
    settings: &SyncSettings,
) -> Result<SyncVerification> {
    let (name, settings) = (name.to_owned(), settings.clone());
    Hub::on_thread(client, Purpose::Verify, None, move |hub| {
        Verifier { hub, to: Destination::resolve(hub, &settings)? }.verify(&*log, &name, &settings)
    })
    .await
}

struct Verifier<'a> {
    hub: &'a Hub,
    to: Destination,
}

impl Verifier<'_> {
    fn verify(&self, log: &dyn Log, name: &str, settings: &SyncSettings) -> Result<SyncVerification> {
        let (pending, scope, state) = (&Commit::default(), self.to.scope(), log.peek_state(&stage_name(name))?);
        let book = Book { state: &*state, pending, scope };
        let progress = book.progress()?.filter(|progress| progress.settings == settings.digest());
        let progress = progress.filter(|progress| !progress.rereading).ok_or_else(|| {
            Error::failed(format!("[syncs.{name}] has not run with these settings and this account"))
                .hint("Run `spoke run --once` first.")
        })?;
        let mut positions = state.positions();
        positions.retain(|partition, _| partition.topic.rsplit('.').next() == Some(&settings.from));
        let mut report = SyncVerification {
            in_flight: read::lag(log, &positions)?,
            set_aside: progress.rejected,
            ..Default::default()
        };
        let (members, mut suspects, mut after) = (self.members()?, Vec::new(), None);
        while let wave @ [_, ..] = book.wave::<Entry>(Table::Entries, &mut after)?.as_slice() {
            let mut rows = Vec::new();
            for row @ (key, entry) in wave {
                if is_queued(book, key)? {
                    report.in_flight += 1;
                } else if entry.record.is_some() && !entry.left && book.retry(key)?.is_none() {
                    rows.push(row);
                }
            }
            report.checked += rows.len() as u64;
            let differing = self.compare(&rows, members.as_ref())?;
            report.differing += differing.len() as u64;
            let room = DIFFERENCES_KEPT - suspects.len();
            suspects.extend(differing.into_iter().take(room).map(|(at, what)| (rows[at].clone(), what)));
        }
        // The sync may have sent a row's next change since the ledger was read.
        let state = log.peek_state(&stage_name(name))?;
        let book = Book { state: &*state, pending, scope };
        for ((key, entry), what) in suspects {
            if is_queued(book, &key)? || book.entry(&key)? != Some(entry) {
                (report.differing, report.in_flight) = (report.differing - 1, report.in_flight + 1);
            } else {
                report.differences.push(Difference { key, what });
            }
        }
        Ok(report)
    }

    fn members(&self) -> Result<Option<HashSet<u64>>> {
        let Target::List(list) = &self.to.target else { return Ok(None) };
        let (mut members, mut after) = (HashSet::new(), None);
        loop {
            let (page, next) = self.hub.wait(self.hub.api.members(list, after.as_deref()))?;
            members.extend(page);
            after = next;
            if after.is_none() {
                return Ok(Some(members));
            }
        }
    }

    /// What is wrong, by position among the rows.
    fn compare(&self, rows: &[&(String, Entry)], members: Option<&HashSet<u64>>) -> Result<BTreeMap<usize, String>> {
        let (to, mapping) = (&self.to, &self.to.mapping);
        let is_member = |id: &u64| members.is_some_and(|members| members.contains(id));
        let ids = rows.iter().filter_map(|(_, entry)| entry.record).filter(|id| !is_member(id));
        let whereabouts = Lookup::new(self.hub, &to.object, &mapping.fields).by_id(ids)?;
        let links = || rows.iter().flat_map(|(_, entry)| &entry.links);
        let mut linked = BTreeMap::new();
        for association in to.associations() {
            let pairs = || links().filter(|link| link.association == association.name).map(|link| &link.pair);
            let current = read_pairs(self.hub, &to.object, &association.to, pairs())?;
            let kind = &association.kind;
            let holds = |pair| current.get(pair).is_some_and(|kinds| kind.label.is_none() || kinds.contains(kind));
            linked.extend(pairs().map(|pair| ((&association.name, pair), holds(pair))));
        }
        let keeps = matches!(&to.target, Target::Records(records) if records.mode != Mode::Create);
        let difference = |entry: &Entry| {
            let record = match whereabouts.get(&entry.record?)? {
                Whereabouts::Live(record) => record,
                Whereabouts::Archived => return Some("its record is archived".to_owned()),
                Whereabouts::Erased => return Some("its record no longer exists".to_owned()),
            };
            if members.is_some() {
                return (!is_member(&record.id)).then(|| "its record is not on the list".to_owned());
            }
            let wanted = mapping.wanted(&entry.cells).unwrap_or_default();
            let fields =
                mapping.kept(&wanted).filter(|(field, value)| keeps && !field.is_held(value, &record.properties));
            let unlinked =
                entry.links.iter().filter(|link| linked.get(&(&link.association, &link.pair)) == Some(&false));
            let fields = fields.map(|(field, _)| format!("{} differs", field.property));
            let wrong: Vec<String> =
                fields.chain(unlinked.map(|link| format!("the link {} is missing", link.association))).collect();
            (!wrong.is_empty()).then(|| wrong.join(", "))
        };
        Ok(rows.iter().enumerate().filter_map(|(at, (_, entry))| Some((at, difference(entry)?))).collect())
    }
}

fn is_queued(book: Book, key: &str) -> Result<bool> {
    Queue::ALL.into_iter().try_fold(false, |queued, queue| Ok(queued || book.mark(queue, key)?.is_some()))
}
