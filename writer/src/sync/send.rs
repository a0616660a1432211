//! Carries out what the ledger has queued, a wave of rows at a time.

mod events;
mod links;
mod members;
mod pair;
mod records;
mod removals;

use spoke_hubspot::write::Verdict;
use spoke_hubspot::{ListRequest, Purpose};
use spoke_proto::{Error, ErrorKind, Result};

use super::destination::{Destination, Target};
use super::hub::Hub;
use super::ledger::{Claim, Entry, Intent, Ledger, Queue, Table, WAVE_ROWS};
use super::lookup::Lookup;
use super::mapping::Cells;
use super::preview::Preview;
use super::problem::{NO_MATCH, Problem};
use super::settings::OnMissing;

pub use links::read_pairs;

/// A row taken from a queue.
pub struct Queued {
    pub key: String,
    pub mark: u64,
    pub entry: Entry,
}

pub struct Sender<'a> {
    pub hub: &'a Hub,
    pub to: &'a Destination,
    pub ledger: &'a mut Ledger,
    /// Set in a dry run.
    pub preview: Option<&'a mut Preview>,
}

impl Sender<'_> {
    /// Every row leaves the queue. After an error, what is not committed must be dropped.
    pub fn send(&mut self, queue: Queue, rows: Vec<Queued>) -> Result<()> {
        let to = self.to;
        match (&to.target, queue) {
            (Target::Records(records), Queue::Changes) => self.send_records(records, rows),
            (Target::Records(records), Queue::Removals) => self.remove_records(records, rows),
            (Target::Records(records), Queue::Links) => self.send_links(records, rows),
            (Target::Events(events), _) => self.send_events(events, queue, rows),
            (Target::List(list), _) => self.send_members(list, queue, rows),
        }?;
        self.ledger.commit()
    }

    /// Reads back the writes that an earlier instance may or may not have made. It must come before the stream is
    /// read, while the rows are still what was sent.
    pub fn recover(&mut self) -> Result<()> {
        let intents = self.ledger.book().intents()?;
        let mut created = std::collections::HashMap::new();
        for key in self.to.mapping.keys.iter().filter(|key| key.identifies()) {
            let finds = intents.iter().filter_map(|intent| intent.finds.as_ref());
            let values = finds.filter(|(property, _)| *property == key.property).map(|(_, value)| value.as_str());
            for (value, records) in self.key_lookup().by_value(key, values)? {
                created.insert((key.property.clone(), value), records[0].id);
            }
        }
        for Intent { key, finds } in &intents {
            let Some(mut entry) = self.ledger.book().entry(key)? else { continue };
            if let Some(id) = finds.as_ref().and_then(|finds| created.get(finds)) {
                entry.bind(Some(*id));
            }
            (entry.recheck, entry.linked) = (true, None);
            self.ledger.save(key, &mut entry)?;
        }
        if !intents.is_empty() {
            self.ledger.delete(Table::Intents, []);
        }
        self.ledger.commit()
    }

    /// A new ledger does not know which records people have archived, and an upsert would create them again. So
    /// before its first write it notes the keys in the recycle bin.
    pub fn read_bin(&mut self) -> Result<()> {
        let (hub, to) = (self.hub, self.to);
        let guarded = matches!(&to.target, Target::Records(records) if records.on_missing == OnMissing::Review);
        if self.ledger.progress.bin_read || !(guarded && to.creates() && to.object.bin_listable) {
            return Ok(());
        }
        let keys = to.mapping.keys.iter().filter(|key| key.identifies());
        let properties: Vec<String> = keys.clone().map(|key| key.property.clone()).collect();
        let mut after = None;
        loop {
            let request =
                ListRequest { properties: &properties, after: after.as_deref(), archived: true, ..Default::default() };
            hub.api.count_calls(1);
            let page = hub.wait(hub.client().list(Purpose::Write, &to.object, &request, |record| {
                let claim = |key: &super::mapping::Field| {
                    Some(Claim::on_value(&key.property, &key.format.canonical(record.get(&key.property)?)))
                };
                (record.id, Vec::from_iter(keys.clone().filter_map(claim)))
            }));
            let page = match page {
                Err(error) if error.is(ErrorKind::Refused) => break,
                page => page?,
            };
            for (id, claims) in page.items {
                claims.into_iter().for_each(|claim| self.ledger.put(Table::Bin, claim.0, &id));
            }
            if self.ledger.pending.state.len() > WAVE_ROWS {
                self.ledger.commit()?;
            }
            after = page.after;
            if after.is_none() {
                break;
            }
        }
        self.ledger.progress.bin_read = true;
        self.ledger.commit()
    }

    fn key_lookup(&self) -> Lookup<'_> {
        Lookup::new(self.hub, &self.to.object, &self.to.mapping.keys)
    }

    fn no_match(&self, keys: &[String], cells: &Cells) -> Problem {
        let key = &self.to.mapping.keys[keys.iter().position(|value| !value.is_empty()).unwrap_or(0)];
        key.blame(
            Problem::new(NO_MATCH, format!("no record of {} has this {}", self.to.object.name, key.property)),
            cells,
        )
    }

    /// A refusal as the row's problem, pointing at the column if HubSpot named a property.
    fn judge<T>(&self, verdict: Verdict<T>, cells: &Cells) -> Result<Result<T, Problem>> {
        match verdict {
            Verdict::Done(value) => Ok(Ok(value)),
            Verdict::Refused(rejection) => {
                let property = rejection.property.clone();
                Ok(Err(self.to.mapping.blame(property.as_deref(), rejection.into(), cells)))
            }
            Verdict::Unknown => Err(unconfirmed()),
        }
    }

    /// Shows a write in the report of a dry run.
    fn note(&mut self, key: &str, what: impl FnOnce() -> String) {
        if let Some(preview) = &mut self.preview {
            preview.note(key, what());
        }
    }
}

fn unconfirmed() -> Error {
    Error::transient("HubSpot did not confirm some writes").hint("They are read back before they are sent again.")
}

fn intents<'a>(keys: impl IntoIterator<Item = &'a String>) -> Vec<Intent> {
    keys.into_iter().map(|key| Intent { key: key.clone(), finds: None }).collect()
}
