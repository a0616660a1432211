//! List members, added and removed as rows come and go.

use std::collections::{BTreeSet, HashMap};

use spoke_hubspot::PAGE;
use spoke_hubspot::write::{List, Verdict};
use spoke_proto::Result;

use super::{Queued, Sender, intents};
use crate::sync::ledger::{Claim, Outcome, Queue};
use crate::sync::problem::Problem;

struct Job {
    row: Queued,
    add: Option<u64>,
    remove: Vec<u64>,
    problem: Option<Problem>,
}

impl Sender<'_> {
    pub(super) fn send_members(&mut self, list: &List, queue: Queue, rows: Vec<Queued>) -> Result<()> {
        let mut jobs: Vec<Job> =
            rows.into_iter().map(|row| Job { row, add: None, remove: Vec::new(), problem: None }).collect();
        self.match_members(&mut jobs)?;
        self.choose_leavers(&mut jobs)?;
        let added = Vec::from_iter(BTreeSet::from_iter(jobs.iter().filter_map(|job| job.add)));
        let removed = Vec::from_iter(BTreeSet::from_iter(jobs.iter().flat_map(|job| job.remove.clone())));
        let hub = self.hub;
        let change = |add, ids: &[u64]| -> Result<HashMap<u64, Verdict<()>>> {
            Ok(ids.iter().copied().zip(hub.write(ids, PAGE, |ids| hub.api.change_members(list, add, ids))?).collect())
        };
        let intents = intents(jobs.iter().map(|job| &job.row.key));
        let (removed, added) =
            self.ledger.sending(&intents, || Ok((change(false, &removed)?, change(true, &added)?)))?;
        for Job { row: Queued { key, mut entry, .. }, add, remove, mut problem } in jobs {
            let mut outcome = Outcome::Unchanged;
            let adding = add.iter().map(|id| (&added[id], "add to the list", Outcome::Created));
            for (verdict, what, done) in
                remove.iter().map(|id| (&removed[id], "remove from the list", Outcome::Removed)).chain(adding)
            {
                self.note(&key, || what.to_owned());
                problem = problem.or(self.judge(verdict.clone(), &entry.cells)?.err());
                outcome = done;
            }
            entry.recheck = problem.is_some();
            if remove.iter().all(|id| removed[id] == Verdict::Done(())) {
                entry.former_members.clear();
            }
            self.ledger.finish(queue, &key, entry, problem.map_or(Ok(outcome), Err))?;
        }
        Ok(())
    }

    fn match_members(&mut self, jobs: &mut [Job]) -> Result<()> {
        let mapping = &self.to.mapping;
        let is_new =
            |job: &&mut Job| !job.row.entry.left && (job.row.entry.recheck || job.row.entry.known_record().is_none());
        let mut jobs: Vec<&mut Job> = jobs.iter_mut().filter(is_new).collect();
        let keys: Vec<_> = jobs.iter().map(|job| mapping.key_values(&job.row.entry.cells)).collect();
        let sought: Vec<&[String]> = keys.iter().flatten().map(Vec::as_slice).collect();
        let mut matches = self.key_lookup().by_keys(&mapping.keys, &sought)?.into_iter();
        for (job, keys) in jobs.iter_mut().zip(keys) {
            let Queued { key, entry, .. } = &mut job.row;
            let matched = keys.and_then(|keys| {
                let found = matches.next().expect("one answer for each row sought")?;
                found.map(|record| record.id).or(entry.known_record()).ok_or_else(|| self.no_match(&keys, &entry.cells))
            });
            (job.add, job.problem) = (matched.clone().ok(), matched.err());
            entry.former_members.extend(entry.record.filter(|id| Some(*id) != job.add));
            entry.bind(job.add);
            self.ledger.save(key, entry)?;
        }
        Ok(())
    }

    /// A record leaves the list with its last row. A membership moves to the survivor of a merge.
    fn choose_leavers(&mut self, jobs: &mut [Job]) -> Result<()> {
        let leaving = |job: &Job| {
            let entry = &job.row.entry;
            Vec::from_iter(entry.former_members.iter().copied().chain(entry.record.filter(|_| entry.left)))
        };
        let live = self.key_lookup().live_by_id(&Vec::from_iter(BTreeSet::from_iter(jobs.iter().flat_map(leaving))))?;
        for job in jobs {
            for record in leaving(job).iter().filter_map(|id| live.get(id)) {
                let claims = record.former_ids().chain([record.id]).map(Claim::on_record);
                if job.add != Some(record.id) && self.ledger.book().rival(&job.row.key, claims)?.is_none() {
                    job.remove.push(record.id);
                }
            }
        }
        Ok(())
    }
}
