//! What happens to a record whose row has left.

use std::collections::{BTreeSet, HashMap};

use spoke_hubspot::PAGE;
use spoke_hubspot::write::{Found, RecordInput, RecordKey, RecordWrite, Verdict};
use spoke_proto::Result;

use super::{Queued, Sender, intents};
use crate::sync::destination::Records;
use crate::sync::ledger::{Claim, Outcome, Queue, Table};
use crate::sync::lookup::Whereabouts;
use crate::sync::problem::{Problem, REVIEW};
use crate::sync::settings::OnRemoved;

enum Step {
    /// There is no record, or it is another row's now.
    Forget,
    /// Someone has deleted the record.
    Gone(u64),
    Review(&'static str),
    Remove(u64),
}

impl Sender<'_> {
    pub(super) fn remove_records(&mut self, records: &Records, rows: Vec<Queued>) -> Result<()> {
        let action = records.on_removed;
        let whereabouts = self.key_lookup().by_id(rows.iter().filter_map(|row| row.entry.record))?;
        let steps: Vec<Step> = rows.iter().map(|row| self.step(action, row, &whereabouts)).collect::<Result<_>>()?;
        let ids = steps.iter().filter_map(|step| if let Step::Remove(id) = step { Some(*id) } else { None });
        let verdicts = self.remove(action, &rows, Vec::from_iter(BTreeSet::from_iter(ids)))?;
        for (Queued { key, mut entry, .. }, step) in rows.into_iter().zip(steps) {
            let end = match step {
                Step::Forget => Ok(Outcome::Unchanged),
                Step::Gone(id) => {
                    // If the row comes back, the record must not.
                    entry.found_by.into_iter().for_each(|claim| self.ledger.put(Table::Bin, claim.0, &id));
                    Ok(Outcome::Unchanged)
                }
                Step::Review(reason) => Err(Problem::new(REVIEW, reason)),
                Step::Remove(id) => {
                    // The row may come back before its links are gone, to a record without the values that were sent.
                    entry.recheck = true;
                    self.note(&key, || format!("{action:?} record {id}").to_lowercase());
                    self.judge(verdicts[&id].clone(), &entry.cells)?.map(|()| Outcome::Removed)
                }
            };
            // Archiving a record takes its links along, so their pairs are only released.
            match end {
                Ok(outcome) if !entry.links.is_empty() => {
                    self.ledger.pass_to_links(Queue::Removals, &key, entry, outcome)?
                }
                end => self.ledger.finish(Queue::Removals, &key, entry, end)?,
            }
        }
        Ok(())
    }

    fn step(&self, action: OnRemoved, row: &Queued, whereabouts: &HashMap<u64, Whereabouts>) -> Result<Step> {
        let Some(id) = row.entry.record else { return Ok(Step::Forget) };
        let now = match whereabouts.get(&id) {
            Some(Whereabouts::Live(record)) => record.id,
            Some(Whereabouts::Archived) if action == OnRemoved::Erase => id,
            _ => return Ok(Step::Gone(id)),
        };
        let merged = whereabouts.get(&id).and_then(Whereabouts::live).into_iter().flat_map(Found::former_ids);
        let claims = row.entry.claims().into_iter().chain(merged.chain([now]).map(Claim::on_record));
        // A row that only made links is listed for them, whoever else has its record.
        let shares = action == OnRemoved::Review && !self.to.is_exclusive();
        Ok(match action {
            _ if !shares && self.ledger.book().rival(&row.key, claims)?.is_some() => Step::Forget,
            OnRemoved::Review => Step::Review("the row has left its stream, and its record was left as it is"),
            OnRemoved::Archive | OnRemoved::Erase if now != id => {
                Step::Review("the row has left its stream, but its record was merged with another, so that was kept")
            }
            _ => Step::Remove(now),
        })
    }

    fn remove(&mut self, action: OnRemoved, rows: &[Queued], ids: Vec<u64>) -> Result<HashMap<u64, Verdict<()>>> {
        let (hub, object, cleared) = (self.hub, &self.to.object, self.to.mapping.cleared());
        if ids.is_empty() || (action == OnRemoved::Clear && cleared.is_empty()) {
            return Ok(ids.into_iter().map(|id| (id, Verdict::Done(()))).collect());
        }
        let verdicts = self.ledger.sending(&intents(rows.iter().map(|row| &row.key)), || match action {
            OnRemoved::Erase => hub.write(&ids, 1, |ids| hub.api.erase_contacts(ids)),
            OnRemoved::Archive => hub.write(&ids, PAGE, |ids| hub.api.archive(object, ids)),
            OnRemoved::Clear | OnRemoved::Review => {
                let input = |id: &u64| RecordInput { key: RecordKey::Id(*id), properties: cleared.clone() };
                let verdicts =
                    hub.write_records(object, RecordWrite::Update, &Vec::from_iter(ids.iter().map(input)))?;
                Ok(verdicts.into_iter().map(Verdict::without_value).collect())
            }
        })?;
        Ok(ids.into_iter().zip(verdicts).collect())
    }
}
