//! Creating and updating records.
//!
//! No duplicate can come of a lost reply or a lost ledger: every create carries a value that HubSpot keeps unique.
//! A record that has been found once is written by its id, so one that someone deleted is noticed, not made again.

use std::collections::BTreeMap;

use spoke_hubspot::write::{Found, RecordInput, RecordKey, RecordWrite, Verdict};
use spoke_proto::{Result, time};

use super::{Queued, Sender, links, unconfirmed};
use crate::sync::destination::Records;
use crate::sync::ledger::{Claim, Entry, Intent, Outcome, Queue, Table};
use crate::sync::lookup::{Lookup, Whereabouts};
use crate::sync::mapping::{Mapping, Properties, Wanted};
use crate::sync::preview::describe;
use crate::sync::problem::Problem;
use crate::sync::settings::{Mode, OnMissing, Write};
use crate::sync::value::Format;

/// A write, a read back and another write settle any row, unless replies keep being lost.
const ROUNDS: usize = 4;
/// More than this and a workflow or another app is writing the field too.
const RESTORES_A_DAY: u8 = 10;
const LIFECYCLE_STAGE: &str = "lifecyclestage";

struct Job {
    key: String,
    entry: Entry,
    wanted: Wanted,
    /// The record as read in this round.
    current: Option<Properties>,
    /// The records merged into it, whose rows may not have noticed yet.
    merged: Vec<u64>,
    /// The record still has the row's former match value.
    renamed: bool,
    /// A lost ledger knew that the row's record had been erased.
    erased: bool,
    /// Why a create was refused, while it is not known whether the record is this row's own.
    conflict: Option<Problem>,
    /// HubSpot may accept a move to an earlier lifecycle stage and not make it.
    stage_in_doubt: bool,
    outcome: Outcome,
    end: Option<Result<(), Problem>>,
}

impl Job {
    fn is_open(&self) -> bool {
        self.end.is_none()
    }

    fn fail(&mut self, problem: Problem) {
        // The record may still have the old value, so the row must be matched again next time.
        self.entry.found_by.take_if(|_| self.renamed);
        self.end = Some(Err(problem));
    }

    fn succeed(&mut self, mapping: &Mapping) {
        (self.entry.sent, self.entry.recheck, self.entry.overwritten) = (mapping.digests(&self.wanted), false, false);
        self.end = Some(Ok(()));
    }

    fn needs_read(&self, mapping: &Mapping, mode: Mode) -> bool {
        let Self { entry, wanted, .. } = self;
        if entry.known_record().is_some() {
            return entry.recheck || (mode != Mode::Create && mapping.needs_read(wanted, &entry.sent));
        }
        // With one unique key, HubSpot can do the matching in the call that writes.
        let direct = matches!(mapping.keys.as_slice(), [key] if key.unique) && entry.record.is_none() && !entry.recheck;
        let on_create =
            mapping.values(wanted).any(|(field, value)| field.write == Write::OnCreate && !value.is_empty());
        !direct
            || match mode {
                Mode::Create => false,
                Mode::Upsert => on_create || mapping.needs_read(wanted, &[]),
                Mode::Update => mapping.kept(wanted).next().is_none() || mapping.needs_read(wanted, &[]),
            }
    }

    /// The write that brings HubSpot in line with the row, if one is needed.
    fn plan(&self, mapping: &Mapping, mode: Mode) -> Option<(RecordWrite, RecordInput)> {
        let Self { entry, wanted, current, .. } = self;
        let mut keys = mapping.keys.iter().zip(&wanted.keys).filter(|(_, value)| !value.is_empty());
        if let Some(id) = entry.known_record() {
            let sent = Some(entry.sent.as_slice()).filter(|_| !entry.recheck);
            let mut properties = mapping.changes(wanted, sent, current.as_ref());
            properties
                .extend(keys.next().filter(|_| self.renamed).map(|(key, value)| (key.property.clone(), value.clone())));
            let input = RecordInput { key: RecordKey::Id(id), properties };
            return (mode != Mode::Create && !input.properties.is_empty()).then_some((RecordWrite::Update, input));
        }
        let (field, value) = keys.find(|(key, _)| mode == Mode::Update || key.identifies())?;
        let key = match value.parse() {
            Ok(id) if field.is_record_id() => RecordKey::Id(id),
            _ => RecordKey::Unique { property: field.property.clone(), value: value.clone() },
        };
        let (write, mut properties) = match mode {
            Mode::Update => (RecordWrite::Update, mapping.changes(wanted, None, None)),
            Mode::Upsert if !entry.recheck => (RecordWrite::Upsert, mapping.changes(wanted, None, None)),
            // A read found nothing. If the record has appeared since, a create fails where an upsert would overwrite.
            _ => (RecordWrite::Create, mapping.for_new_record(wanted)),
        };
        // An address is left out: if it is a contact's second, it would replace the first.
        if write == RecordWrite::Upsert && field.format != Format::Email {
            properties.insert(field.property.clone(), value.clone());
        }
        Some((write, RecordInput { key, properties }))
    }

    /// Counts a write that only undoes someone else's, and says whether there have been too many.
    fn is_contested(&mut self, mapping: &Mapping, now_ms: i64) -> bool {
        if !self.entry.overwritten || self.entry.sent != mapping.digests(&self.wanted) {
            return false;
        }
        let (today, (day, count)) = (time::day_of(now_ms), self.entry.restores);
        self.entry.restores = (today, if day == today { count.saturating_add(1) } else { 1 });
        self.entry.restores.1 > RESTORES_A_DAY
    }
}

impl Sender<'_> {
    pub(super) fn send_records(&mut self, records: &Records, rows: Vec<Queued>) -> Result<()> {
        let mut jobs: Vec<Job> = rows.into_iter().map(|row| self.job(row)).collect::<Result<_>>()?;
        for _ in 0..ROUNDS {
            self.set_rivals_aside(&mut jobs)?;
            if self.locate(records, &mut jobs)? {
                self.set_rivals_aside(&mut jobs)?;
            }
            self.write(records, &mut jobs)?;
            if !jobs.iter().any(Job::is_open) {
                break;
            }
        }
        // Two rows can turn out to share a record only now, through a contact's second address.
        self.set_rivals_aside(&mut jobs)?;
        for Job { key, entry, outcome, end, erased, .. } in jobs {
            if erased && entry.record.is_some() {
                self.ledger.delete(Table::Erased, Claim::on_row(&key).0);
            }
            match end.ok_or_else(unconfirmed)? {
                Ok(()) if links::are_due(records, &entry) => {
                    self.ledger.pass_to_links(Queue::Changes, &key, entry, outcome)?
                }
                end => self.ledger.finish(Queue::Changes, &key, entry, end.map(|()| outcome))?,
            }
        }
        Ok(())
    }

    fn job(&mut self, Queued { key, mut entry, .. }: Queued) -> Result<Job> {
        let mapping = &self.to.mapping;
        let (wanted, end) = match mapping.wanted(&entry.cells) {
            Ok(wanted) => (wanted, None),
            Err(problem) => (Wanted::default(), Some(Err(problem))),
        };
        // A row whose key is in the recycle bin is treated as if that record had been its own.
        for (key, value) in mapping.keys.iter().zip(&wanted.keys) {
            let claim = Claim::on_value(&key.property, &key.format.canonical(value));
            if entry.record.is_none()
                && self.to.creates()
                && let Some(id) = self.ledger.book().get(Table::Bin, claim.0)?
            {
                self.ledger.delete(Table::Bin, claim.0);
                entry.bind(Some(id));
            }
        }
        let erased = entry.record.is_none()
            && self.to.creates()
            && self.ledger.book().get::<()>(Table::Erased, Claim::on_row(&key).0)?.is_some();
        entry.recheck |= erased;
        Ok(Job {
            key,
            entry,
            wanted,
            current: None,
            merged: Vec::new(),
            renamed: false,
            erased,
            conflict: None,
            stage_in_doubt: false,
            outcome: Outcome::Unchanged,
            end,
        })
    }

    fn set_rivals_aside(&mut self, jobs: &mut [Job]) -> Result<()> {
        for job in jobs.iter_mut().filter(|job| self.to.is_exclusive() && !matches!(job.end, Some(Err(_)))) {
            // A record that is about to be matched again does not count yet.
            let records = job.entry.known_record().into_iter().chain(job.merged.iter().copied());
            let claims = job.entry.claim.into_iter().chain(records.map(Claim::on_record));
            if let Some(rival) = self.ledger.book().rival(&job.key, claims)? {
                let problem = Problem::new("duplicate_match", format!("the row {rival} matches the same record"));
                job.fail(self.to.mapping.keys[job.wanted.leading_key()].blame(problem, &job.entry.cells));
            }
        }
        Ok(())
    }

    /// Reads the records that must be known before writing, and says whether there were any.
    fn locate(&mut self, records: &Records, jobs: &mut [Job]) -> Result<bool> {
        let mapping = &self.to.mapping;
        let mut jobs: Vec<&mut Job> =
            jobs.iter_mut().filter(|job| job.is_open() && job.needs_read(mapping, records.mode)).collect();
        let lookup = Lookup::new(self.hub, &self.to.object, mapping.keys.iter().chain(&mapping.fields));
        let whereabouts = lookup.by_id(jobs.iter().filter_map(|job| job.entry.record))?;
        let still_there = |job: &Job| job.entry.known_record().and_then(|id| whereabouts[&id].live());
        let sought: Vec<&[String]> =
            jobs.iter().filter(|job| still_there(job).is_none()).map(|job| &*job.wanted.keys).collect();
        let mut matches = lookup.by_keys(&mapping.keys, &sought)?.into_iter();
        let answer = |job: &&mut Job| match still_there(job) {
            Some(record) => Ok(Some(record.clone())),
            None => matches.next().expect("one answer for each row sought"),
        };
        let mut answers: Vec<_> = jobs.iter().map(answer).enumerate().collect();
        // Rows that found a record claim it first, so that one that found none knows whether its former is free.
        answers.sort_by_key(|(_, matched)| matches!(matched, Ok(None)));
        for (at, matched) in answers {
            let job = &mut *jobs[at];
            let former = job.entry.record.map(|id| &whereabouts[&id]);
            match matched
                .and_then(|found| found.map_or_else(|| self.unmatched(records, job, former), |it| Ok(Some(it))))
            {
                Ok(found) => {
                    job.entry.bind(found.as_ref().map(|record| record.id));
                    job.entry.recheck |= found.is_none();
                    job.merged = found.iter().flat_map(Found::former_ids).collect();
                    job.current = found.map(|record| record.properties);
                }
                Err(problem) => job.fail(problem),
            }
            // Until the new value has been written, a restart must match the row again.
            let found_by = job.entry.found_by;
            job.entry.found_by.take_if(|_| job.renamed);
            self.ledger.save(&job.key, &mut job.entry)?;
            job.entry.found_by = found_by;
        }
        Ok(!jobs.is_empty())
    }

    /// No record has the row's keys. The answer is the record to keep, none to create one, or why neither.
    fn unmatched(
        &self,
        records: &Records,
        job: &mut Job,
        former: Option<&Whereabouts>,
    ) -> Result<Option<Found>, Problem> {
        let keys = || self.to.mapping.keys.iter().zip(&job.wanted.keys).filter(|(_, value)| !value.is_empty());
        let review = records.on_missing == OnMissing::Review;
        let same_keys = job.entry.known_record().is_some();
        if let Some(gone) = former.filter(|former| former.live().is_none())
            && if records.mode == Mode::Update { same_keys } else { review }
        {
            return Err(gone.problem());
        }
        if job.erased && review {
            return Err(Whereabouts::Erased.problem());
        }
        // A row that gives an id had a record once.
        if records.mode == Mode::Update
            || !keys().any(|(key, _)| key.identifies())
            || (review && keys().any(|(key, _)| key.is_record_id()))
        {
            job.entry.bind(None);
            return Err(self.no_match(&job.wanted.keys, &job.entry.cells));
        }
        if let Some(conflict) = job.conflict.take() {
            return Err(conflict);
        }
        // The row's match value has changed. Its record follows, unless another row has taken that over.
        let is_free =
            |record: &&Found| matches!(self.ledger.book().rival(&job.key, [Claim::on_record(record.id)]), Ok(None));
        let kept = former.and_then(Whereabouts::live).filter(is_free);
        job.renamed = kept.is_some();
        Ok(kept.cloned())
    }

    fn write(&mut self, records: &Records, jobs: &mut [Job]) -> Result<()> {
        let (hub, to) = (self.hub, self.to);
        let mut groups = BTreeMap::<_, (Vec<usize>, Vec<RecordInput>)>::new();
        let mut intents = Vec::new();
        for (at, job) in jobs.iter_mut().enumerate().filter(|(_, job)| job.is_open()) {
            let Some((write, input)) = job.plan(&to.mapping, records.mode) else {
                job.succeed(&to.mapping);
                continue;
            };
            if job.stage_in_doubt && input.properties.contains_key(LIFECYCLE_STAGE) {
                let reason = "the other fields were written, but HubSpot does not move a record to an earlier stage";
                job.fail(to.mapping.blame(
                    Some(LIFECYCLE_STAGE),
                    Problem::new("not_applied", reason),
                    &job.entry.cells,
                ));
                continue;
            }
            if job.is_contested(&to.mapping, self.ledger.now_ms) {
                let reason = "something in HubSpot keeps overwriting the record, so it is left alone for a day";
                job.fail(Problem::new("contested", reason));
                continue;
            }
            let property = input.key.property().map(str::to_owned);
            intents.push(Intent { key: job.key.clone(), finds: property.clone().map(|name| (name, input.key.text())) });
            let (places, inputs) = groups.entry((write, property)).or_default();
            places.push(at);
            inputs.push(input);
        }
        if groups.is_empty() {
            return Ok(());
        }
        let verdicts: Vec<_> = self.ledger.sending(&intents, || {
            groups.iter().map(|((write, _), (_, inputs))| hub.write_records(&to.object, *write, inputs)).collect()
        })?;
        for (((write, _), (places, inputs)), verdicts) in groups.into_iter().zip(verdicts) {
            for ((at, input), verdict) in places.into_iter().zip(inputs).zip(verdicts) {
                let job = &mut jobs[at];
                self.absorb(job, write, &input, verdict)?;
                // The next commit withdraws the intents, and it may come before the wave ends.
                self.ledger.save(&job.key, &mut job.entry)?;
            }
        }
        Ok(())
    }

    /// A job that stays open is read back in the next round.
    fn absorb(
        &mut self,
        job: &mut Job,
        write: RecordWrite,
        input: &RecordInput,
        verdict: Verdict<Found>,
    ) -> Result<()> {
        let outcome = |new| if new { Outcome::Created } else { Outcome::Updated };
        let cells = &job.entry.cells;
        match verdict {
            Verdict::Unknown => {
                (job.entry.recheck, job.outcome) = (true, job.outcome.max(outcome(write == RecordWrite::Create)));
            }
            Verdict::Refused(rejection) if rejection.is_not_found() && !job.entry.recheck => match input.key {
                RecordKey::Id(_) => job.entry.recheck = true,
                RecordKey::Unique { .. } => job.fail(self.no_match(&job.wanted.keys, cells)),
            },
            Verdict::Refused(rejection) if rejection.is_conflict() && write == RecordWrite::Create => {
                job.conflict = self.judge::<()>(Verdict::Refused(rejection), cells)?.err();
                job.entry.recheck = true;
            }
            verdict => match self.judge(verdict, cells)? {
                Err(problem) => job.fail(problem),
                Ok(record) => {
                    job.outcome = job.outcome.max(outcome(record.new));
                    self.note(&job.key, || describe(if record.new { "create" } else { "update" }, &input.properties));
                    job.entry.bind(Some(record.id));
                    let stage = input.properties.get(LIFECYCLE_STAGE).filter(|stage| !stage.is_empty() && !record.new);
                    job.stage_in_doubt = stage.is_some() && stage != record.properties.get(LIFECYCLE_STAGE);
                    if job.stage_in_doubt { job.entry.recheck = true } else { job.succeed(&self.to.mapping) }
                }
            },
        }
        Ok(())
    }
}
