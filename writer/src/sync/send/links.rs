//! Links between records, written once both exist.

use std::collections::{BTreeMap, BTreeSet};

use spoke_hubspot::write::{LinkChange, LinkInput};
use spoke_hubspot::{LINK_BATCH, LinkType, ObjectType};
use spoke_proto::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::pair::{Kind, Pair};
use super::{Queued, Sender, intents};
use crate::sync::destination::{Association, Records};
use crate::sync::hub::Hub;
use crate::sync::ledger::{Entry, LinkRef, Outcome, PairId, Queue, Table};
use crate::sync::lookup::{Lookup, choose};
use crate::sync::mapping::Cells;
use crate::sync::problem::{LINK_WAITING, Problem};
use crate::sync::settings::OnRemoved;
use crate::sync::value::json_list;

struct Job {
    row: Queued,
    /// The row's record, or its survivor if that was merged away.
    from: Option<u64>,
    /// What the row asks for now.
    links: Vec<(LinkRef, Kind)>,
    outcome: Outcome,
    problem: Option<Problem>,
    /// HubSpot refused a change to one of its pairs.
    refused: bool,
}

/// Stands for all that decides a row's links.
fn digest(records: &Records, entry: &Entry) -> u64 {
    let parts = records.associations.iter().map(|link| {
        let value = link.key.cell(&entry.cells).map(ToString::to_string).unwrap_or_default();
        format!("{} {} {} {} {value}\n", link.name, link.to.id, link.key.property, link.kind.type_id)
    });
    xxh3_64(format!("{}\n{}", entry.record.unwrap_or_default(), String::from_iter(parts)).as_bytes())
}

pub fn are_due(records: &Records, entry: &Entry) -> bool {
    !records.associations.is_empty() && entry.linked != Some(digest(records, entry))
}

/// The values by which a row names the other ends of one association.
fn targets(link: &Association, cells: &Cells) -> Result<Vec<String>, Problem> {
    let cell = link.key.cell(cells);
    let mut values = match cell.and_then(|cell| json_list(cell.as_str()?)) {
        Some(items) => {
            items.into_iter().map(|item| link.key.convert(Some(&item.into()), None)).collect::<Result<_, _>>()?
        }
        None => vec![link.key.convert(cell, None)?],
    };
    values.iter_mut().for_each(|value| *value = value.trim().to_owned());
    values.retain(|value| !value.is_empty());
    Ok(values)
}

/// The types of each pair's link as they are in HubSpot now. A pair that is not linked is left out.
pub fn read_pairs<'a>(
    hub: &Hub,
    from: &ObjectType,
    to: &ObjectType,
    pairs: impl Iterator<Item = &'a PairId>,
) -> Result<BTreeMap<PairId, Vec<LinkType>>> {
    let pairs: BTreeSet<(u64, u64)> =
        pairs.filter(|pair| pair.to_object == to.id).map(|pair| (pair.from, pair.to)).collect();
    let (ids, pairs) = (Vec::from_iter(BTreeSet::from_iter(pairs.iter().map(|(from, _)| *from))), &pairs);
    let found = hub.batches(ids.chunks(LINK_BATCH), |ids| async move {
        hub.api.count_calls(1);
        let links = hub.client().links(hub.api.purpose(), from, to, ids).await?;
        let links = links.into_iter().flat_map(|(id, links)| links.into_iter().map(move |link| (id, link)));
        let asked = links.filter(|(id, link)| pairs.contains(&(*id, link.to_id)));
        Ok(asked
            .map(|(id, link)| (PairId { to_object: to.id.clone(), from: id, to: link.to_id }, link.types))
            .collect())
    })?;
    Ok(found.into_iter().collect())
}

/// Of a row that has left, only `clear` takes the links back.
fn changes_links(records: &Records, entry: &Entry) -> bool {
    !entry.left || records.on_removed == OnRemoved::Clear
}

fn is_of(association: &Association, link: &LinkRef) -> bool {
    link.association == association.name && link.pair.to_object == association.to.id
}

fn pair_key(pair: &PairId) -> String {
    format!("{} {} {}", pair.from, pair.to_object, pair.to)
}

impl Sender<'_> {
    pub(super) fn send_links(&mut self, records: &Records, rows: Vec<Queued>) -> Result<()> {
        let job = |row: Queued| Job {
            outcome: Outcome::from_mark(row.mark),
            from: row.entry.record,
            row,
            links: Vec::new(),
            problem: None,
            refused: false,
        };
        let mut jobs: Vec<Job> = rows.into_iter().map(job).collect();
        let mut objects: Vec<&ObjectType> = records.associations.iter().map(|link| &link.to).collect();
        objects.sort_by_key(|object| &object.id);
        objects.dedup();
        self.follow_merges(records, &objects, &mut jobs)?;
        for link in &records.associations {
            self.find_targets(link, &mut jobs)?;
        }
        let (mut pairs, touched) = self.touch_pairs(records, &mut jobs)?;
        for object in objects {
            self.write_pairs(object, &mut pairs, &touched, &mut jobs)?;
        }
        for (id, pair) in pairs {
            match pair.wanted.is_empty() && touched.get(&id).is_none_or(|at| at.iter().all(|&at| !jobs[at].refused)) {
                true => self.ledger.delete(Table::Pairs, pair_key(&id)),
                false => self.ledger.put(Table::Pairs, pair_key(&id), &pair),
            }
        }
        for Job { row: Queued { key, mut entry, .. }, links, outcome, problem, refused, .. } in jobs {
            // After a refusal the row keeps its old links too, so that removing them is tried again.
            if !refused {
                entry.links = links.into_iter().map(|(link, _)| link).collect();
            }
            if let Some(preview) = self.preview.as_mut().filter(|_| problem.is_some()) {
                preview.add_partly_written(outcome);
            }
            entry.linked = problem.is_none().then(|| digest(records, &entry));
            self.ledger.finish(Queue::Links, &key, entry, problem.map_or(Ok(outcome), Err))?;
        }
        Ok(())
    }

    /// A merge moves a link to the survivor. The ledger's pair moves with it, so that it can still be taken back.
    fn follow_merges(&mut self, records: &Records, objects: &[&ObjectType], jobs: &mut [Job]) -> Result<()> {
        let hub = self.hub;
        let survivors = |object: &ObjectType, ids: BTreeSet<u64>| -> Result<BTreeMap<u64, u64>> {
            let live = Lookup::new(hub, object, []).live_by_id(&Vec::from_iter(ids))?;
            Ok(live.into_iter().map(|(id, record)| (id, record.id)).collect())
        };
        let now = |survivors: &BTreeMap<u64, u64>, id: u64| survivors.get(&id).copied().unwrap_or(id);
        // A record that has just been written is known to be live.
        let in_doubt = |job: &&mut Job| {
            changes_links(records, &job.row.entry)
                && (job.outcome == Outcome::Unchanged || !job.row.entry.links.is_empty())
        };
        let mut jobs: Vec<&mut Job> = jobs.iter_mut().filter(in_doubt).collect();
        let own = jobs.iter().flat_map(|job| job.row.entry.links.iter().map(|link| link.pair.from).chain(job.from));
        let froms = survivors(&self.to.object, own.collect())?;
        for job in &mut jobs {
            job.from = job.from.map(|id| now(&froms, id));
        }
        for object in objects {
            let pairs = jobs.iter_mut().flat_map(|job| &mut job.row.entry.links).map(|link| &mut link.pair);
            let pairs: Vec<&mut PairId> = pairs.filter(|pair| pair.to_object == object.id).collect();
            let tos = survivors(object, pairs.iter().map(|pair| pair.to).collect())?;
            for id in pairs {
                let old = pair_key(id);
                (id.from, id.to) = (now(&froms, id.from), now(&tos, id.to));
                let new = pair_key(id);
                if new != old
                    && let Some(mut pair) = self.ledger.book().get::<Pair>(Table::Pairs, &old)?
                {
                    if let Some(other) = self.ledger.book().get(Table::Pairs, &new)? {
                        pair.absorb(other);
                    }
                    self.ledger.delete(Table::Pairs, old);
                    self.ledger.put(Table::Pairs, new, &pair);
                }
            }
        }
        Ok(())
    }

    fn find_targets(&self, link: &Association, jobs: &mut [Job]) -> Result<()> {
        let mut sought = Vec::new();
        for (at, job) in jobs.iter_mut().enumerate().filter(|(_, job)| !job.row.entry.left) {
            match targets(link, &job.row.entry.cells) {
                Ok(values) => sought.extend(values.into_iter().map(|value| (at, link.key.digest(&value), value))),
                // A value that cannot be read does not say that the links it had are gone.
                Err(problem) => {
                    let kept = job.row.entry.links.iter().filter(|old| is_of(link, old));
                    job.links.extend(kept.map(|old| (old.clone(), Kind::from(&link.kind))));
                    job.problem = Some(problem);
                }
            }
        }
        let lookup = Lookup::new(self.hub, &link.to, [&link.key]);
        let found = lookup.by_value(&link.key, sought.iter().map(|(.., value)| value.as_str()))?;
        // A value that once found one record may have been lost in a merge, or be shared by now. The id still holds.
        let former = |job: &Job, digest: u64| {
            let same = |old: &&LinkRef| is_of(link, old) && old.value == digest;
            job.row.entry.links.iter().find(same).map(|old| old.pair.to)
        };
        let lost = sought.iter().filter(|(.., value)| found.get(value).is_none_or(|records| records.len() > 1));
        let lost = BTreeSet::from_iter(lost.filter_map(|(at, digest, _)| former(&jobs[*at], *digest)));
        let survivors = lookup.live_by_id(&Vec::from_iter(lost))?;
        for (at, digest, value) in sought {
            let job = &mut jobs[at];
            let Some(from) = job.from else { continue };
            let survivor = former(job, digest).and_then(|id| survivors.get(&id)).map(std::slice::from_ref);
            let candidates = match found.get(&value).map(Vec::as_slice) {
                Some(only @ [_]) => only,
                others => survivor.or(others).unwrap_or_default(),
            };
            let refuse = |code, reason| Some(Problem::new(code, reason).at(link.key.column(), Some(&value)));
            match choose(std::slice::from_ref(&link.key), std::slice::from_ref(&value), candidates) {
                Ok(Some(record)) if record.id == from && link.to == self.to.object => {
                    job.problem = refuse("invalid_link", "a record cannot be linked to itself".to_owned());
                }
                Ok(Some(record)) => {
                    let pair = PairId { to_object: link.to.id.clone(), from, to: record.id };
                    job.links
                        .push((LinkRef { association: link.name.clone(), value: digest, pair }, (&link.kind).into()));
                }
                Ok(None) => {
                    let reason = format!(
                        "no record of {} has this {} yet; the link follows once one does",
                        link.to.name, link.key.property
                    );
                    job.problem = job.problem.take().or(refuse(LINK_WAITING, reason));
                }
                Err(problem) => job.problem = Some(problem),
            }
        }
        Ok(())
    }

    /// Enters the rows' wishes into their pairs, old and new. Also gives the pairs to write, each with its jobs.
    fn touch_pairs(&mut self, records: &Records, jobs: &mut [Job]) -> Result<(Pairs, Touched)> {
        let (mut pairs, mut touched) = (Pairs::new(), Touched::new());
        for (at, Job { row: Queued { key, entry, .. }, links, .. }) in jobs.iter_mut().enumerate() {
            // What was taken out of the settings is forgotten, not deleted.
            entry.links.retain(|old| records.associations.iter().any(|link| link.name == old.association));
            let new: Vec<LinkRef> =
                links.iter().map(|(link, _)| link).filter(|link| !entry.links.contains(link)).cloned().collect();
            entry.links.extend(new);
            for id in BTreeSet::from_iter(entry.links.iter().map(|link| &link.pair)) {
                if !pairs.contains_key(id) {
                    pairs.insert(id.clone(), self.ledger.book().get(Table::Pairs, pair_key(id))?.unwrap_or_default());
                }
                pairs.entry(id.clone()).or_default().wanted.retain(|(row, _)| row != key);
                if changes_links(records, entry) {
                    touched.entry(id.clone()).or_default().push(at);
                }
            }
            for (link, kind) in links {
                pairs.entry(link.pair.clone()).or_default().wanted.push((key.clone(), kind.clone()));
            }
            self.ledger.save(key, entry)?;
        }
        Ok((pairs, touched))
    }

    fn write_pairs(&mut self, to: &ObjectType, pairs: &mut Pairs, touched: &Touched, jobs: &mut [Job]) -> Result<()> {
        let (hub, from) = (self.hub, &self.to.object);
        let current = read_pairs(hub, from, to, touched.keys())?;
        let mut calls =
            [LinkChange::Remove, LinkChange::RemoveLabels, LinkChange::Set].map(|change| (change, Vec::new()));
        let mut before = Pairs::new();
        for (id, pair) in pairs.iter_mut().filter(|(id, _)| id.to_object == to.id && touched.contains_key(id)) {
            let unchanged = pair.clone();
            for (change, types) in pair.reconcile(current.get(id).map_or(&[], Vec::as_slice)) {
                let inputs = calls.iter_mut().filter(|(its, _)| *its == change);
                inputs
                    .for_each(|(_, inputs)| inputs.push(LinkInput { from: id.from, to: id.to, types: types.clone() }));
                before.insert(id.clone(), unchanged.clone());
            }
            // Committed with the intents: after a restart the link is there, and must be known as the sync's own.
            self.ledger.put(Table::Pairs, pair_key(id), pair);
        }
        if before.is_empty() {
            return Ok(());
        }
        let verdicts: Vec<_> = self.ledger.sending(&intents([]), || {
            let send = |(change, inputs): &(LinkChange, Vec<LinkInput>)| {
                hub.write(inputs, change.batch(), |inputs| hub.api.change_links(from, to, *change, inputs))
            };
            calls.iter().map(send).collect()
        })?;
        for ((change, inputs), verdicts) in calls.into_iter().zip(verdicts) {
            for (input, verdict) in inputs.into_iter().zip(verdicts) {
                let id = PairId { to_object: to.id.clone(), from: input.from, to: input.to };
                let refusal = self.judge(verdict, &Cells::new())?.err();
                if refusal.is_some() {
                    pairs.insert(id.clone(), before[&id].clone());
                }
                for &at in &touched[&id] {
                    let job = &mut jobs[at];
                    job.outcome = job.outcome.max(if job.row.entry.left { Outcome::Removed } else { Outcome::Updated });
                    job.refused |= refusal.is_some();
                    job.problem = refusal.clone().or(job.problem.take());
                    let verb = if change == LinkChange::Set { "link to" } else { "unlink from" };
                    self.note(&job.row.key, || format!("{verb} a record of {}", to.name));
                }
            }
        }
        Ok(())
    }
}

type Pairs = BTreeMap<PairId, Pair>;
type Touched = BTreeMap<PairId, Vec<usize>>;
