//! Random changes of every kind that a connector can miss.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::crm::invent::Fill;
use crate::crm::property::External;
use crate::crm::table::{Slot, Table};
use crate::crm::{Crm, Object};
use crate::dice::Dice;
use crate::{Account, IndexLag, MergeMode, Property, State};

const SOURCE: &str = "CRM_UI";
/// A change that finds nothing to act on is drawn again, this many times at most.
const ATTEMPTS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChangeKind {
    Create,
    Edit,
    /// An edit to one of the lowest ids, which a load in progress has already read.
    EditBehindLoad,
    /// An edit that reaches search late.
    LateEdit,
    Clear,
    Archive,
    Restore,
    Erase,
    MergeKeepingId,
    MergeToNewId,
    Recalculate,
    Link,
    Unlink,
}

impl ChangeKind {
    /// Each kind and how often it is drawn. Creates and restores about make up for the records that go.
    const WEIGHTS: [(Self, usize); 13] = [
        (Self::Create, 4),
        (Self::Edit, 10),
        (Self::EditBehindLoad, 1),
        (Self::LateEdit, 1),
        (Self::Clear, 1),
        (Self::Archive, 2),
        (Self::Restore, 1),
        (Self::Erase, 1),
        (Self::MergeKeepingId, 1),
        (Self::MergeToNewId, 1),
        (Self::Recalculate, 2),
        (Self::Link, 2),
        (Self::Unlink, 2),
    ];

    pub fn all() -> [Self; 13] {
        Self::WEIGHTS.map(|(kind, _)| kind)
    }
}

/// A change that was made. After a merge or a restore, `id` is the record that lives on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub kind: ChangeKind,
    pub object: String,
    pub id: u64,
}

/// A seeded source of changes. It edits only properties that seeded records have values for, so it leaves alone those
/// that a test adds for a sync.
pub struct Churn {
    account: Account,
    dice: Dice,
    objects: Vec<Object>,
    kinds: Vec<ChangeKind>,
    late_by: Duration,
}

impl Churn {
    /// Changes the objects that have records, in every way.
    pub fn new(account: &Account, seed: u64) -> Self {
        let objects = {
            let tables = &account.lock().crm.tables;
            (0..tables.len()).filter(|&object| tables[object].subscribed && tables[object].highest_id() > 0).collect()
        };
        let kinds = ChangeKind::WEIGHTS.iter().flat_map(|&(kind, weight)| [kind].repeat(weight)).collect();
        Self {
            account: account.clone(),
            dice: Dice::new(seed, "churn"),
            objects,
            kinds,
            late_by: Duration::from_secs(600),
        }
    }

    /// Changes these objects only. One that is named twice is changed twice as often.
    ///
    /// # Panics
    ///
    /// If there is no such object.
    #[track_caller]
    pub fn objects(self, names: &[&str]) -> Self {
        Self { objects: names.iter().map(|name| self.account.with(name, |_, object| Ok(object))).collect(), ..self }
    }

    pub fn kinds(mut self, kinds: &[ChangeKind]) -> Self {
        self.kinds.retain(|kind| kinds.contains(kind));
        self
    }

    /// How late a [`ChangeKind::LateEdit`] reaches search. The default is ten minutes.
    pub fn late_by(self, late_by: Duration) -> Self {
        Self { late_by, ..self }
    }

    /// Makes one change, unless nothing can be changed.
    pub fn step(&mut self) -> Option<Change> {
        let kinds = self.kinds.clone();
        self.step_among(&kinds)
    }

    /// Makes one change of this kind, unless there is nothing to make it to.
    pub fn step_of(&mut self, kind: ChangeKind) -> Option<Change> {
        self.step_among(&[kind])
    }

    pub fn steps(&mut self, count: usize) -> Vec<Change> {
        (0..count).filter_map(|_| self.step()).collect()
    }

    /// Makes changes on a thread, at a rate in real time, until the result is stopped or dropped.
    pub fn spawn(mut self, per_second: f64) -> Churning {
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            let (started, mut made) = (Instant::now(), 0);
            for due in 1_u64.. {
                let due = Duration::try_from_secs_f64(due as f64 / per_second).unwrap_or(Duration::MAX);
                if stopped.recv_timeout(due.saturating_sub(started.elapsed())) != Err(RecvTimeoutError::Timeout) {
                    break;
                }
                made += u64::from(self.step().is_some());
            }
            made
        });
        Churning { running: Some((stop, thread)) }
    }

    fn step_among(&mut self, kinds: &[ChangeKind]) -> Option<Change> {
        let crm = &mut self.account.lock().crm;
        (0..ATTEMPTS).find_map(|_| {
            let (kind, object) = (*self.dice.pick(kinds)?, *self.dice.pick(&self.objects)?);
            let mut attempt = Attempt { crm, dice: &mut self.dice, object };
            let id = attempt.make(kind, &self.objects, self.late_by)?;
            Some(Change { kind, object: crm.tables[object].kind.name.clone(), id })
        })
    }
}

/// A [`Churn`] running in the background.
pub struct Churning {
    running: Option<(mpsc::Sender<()>, JoinHandle<u64>)>,
}

impl Churning {
    /// Returns how many changes were made. None is made after it returns.
    pub fn stop(mut self) -> u64 {
        self.join()
    }

    fn join(&mut self) -> u64 {
        let Some((stop, thread)) = self.running.take() else { return 0 };
        drop(stop);
        thread.join().unwrap_or_default()
    }
}

impl Drop for Churning {
    fn drop(&mut self) {
        self.join();
    }
}

/// Whether people change this property often. Names and addresses stay, so that the account still looks real.
fn is_editable(property: &Property) -> bool {
    let changeable = matches!(
        property.fill,
        Fill::Pool(_) | Fill::Phone | Fill::Money | Fill::Count(_) | Fill::Time(_) | Fill::Date(_)
    );
    changeable && !property.read_only && !property.unique && property.external != Some(External::Pipelines)
}

/// One try at a change. Each method gives `None` if it found nothing to act on.
struct Attempt<'a> {
    crm: &'a mut Crm,
    dice: &'a mut Dice,
    object: Object,
}

impl Attempt<'_> {
    fn table(&self) -> &Table {
        &self.crm.tables[self.object]
    }

    fn make(&mut self, kind: ChangeKind, objects: &[Object], late_by: Duration) -> Option<u64> {
        let object = self.object;
        let id = match kind {
            ChangeKind::Create => return self.create(),
            ChangeKind::EditBehindLoad => {
                let lowest: Vec<_> = self.table().live_ids().take(10).collect();
                *self.dice.pick(&lowest)?
            }
            ChangeKind::Restore => self.pick_archived()?,
            ChangeKind::Erase if self.dice.chance(0.3) => self.pick_archived()?,
            _ => self.pick_live(object)?,
        };
        match kind {
            ChangeKind::Create | ChangeKind::Edit | ChangeKind::EditBehindLoad => self.edit(id)?,
            ChangeKind::LateEdit => {
                let usual = std::mem::replace(&mut self.crm.index_lag, IndexLag::fixed(late_by));
                let edited = self.edit(id);
                self.crm.index_lag = usual;
                edited?
            }
            ChangeKind::Clear => {
                let slot =
                    self.pick_slot(|property| is_editable(property) && property.external != Some(External::Stages))?;
                self.crm.edit(object, id, vec![(slot, String::new())], SOURCE).ok()?.then_some(())?
            }
            ChangeKind::Archive => self.crm.archive(object, id).ok()?,
            ChangeKind::Restore => return self.crm.restore(object, id).ok(),
            ChangeKind::Erase => self.crm.erase(object, id).ok()?,
            ChangeKind::MergeKeepingId => return self.merge(id, MergeMode::KeepPrimary),
            ChangeKind::MergeToNewId => return self.merge(id, MergeMode::NewId),
            ChangeKind::Recalculate => {
                let slot = self.pick_slot(|property| {
                    property.calculation.is_some() && matches!(property.fill, Fill::Count(_) | Fill::Money)
                })?;
                let value = self.other_value(id, slot)?;
                self.crm.recalculate(object, id, vec![(slot, value)]).ok()?
            }
            ChangeKind::Link | ChangeKind::Unlink => self.relink(id, objects, kind == ChangeKind::Link)?,
        }
        Some(id)
    }

    fn pick_live(&mut self, object: Object) -> Option<u64> {
        let table = &self.crm.tables[object];
        // Often a record that has changed before, so that changes pile up on one another and merges form chains.
        let changed = table.changed.keys().next().zip(table.changed.keys().next_back());
        let start = match changed.filter(|_| table.seeded.ids.is_empty() || self.dice.chance(0.3)) {
            Some((&low, &high)) => *table.changed.range(low + self.dice.below(high - low + 1)..).next()?.0,
            None => *self.dice.pick(&table.seeded.ids)?,
        };
        let survivor = table.survivor(start).filter(|row| row.state == State::Live);
        survivor.or_else(|| table.rows(start, false).find(|row| row.state == State::Live)).map(|row| row.id)
    }

    fn pick_archived(&mut self) -> Option<u64> {
        let position = self.dice.below(self.table().bin.len() as u64);
        self.table().bin.iter().nth(position as usize).copied()
    }

    fn pick_slot(&mut self, wanted: impl Fn(&Property) -> bool) -> Option<Slot> {
        let slots: Vec<_> =
            self.table().defined().filter(|(_, property)| wanted(property)).map(|(slot, _)| slot).collect();
        self.dice.pick(&slots).copied()
    }

    /// A value that suits the property and differs from the record's.
    fn other_value(&mut self, id: u64, slot: Slot) -> Option<String> {
        let (position, table) = (self.dice.below(1 << 30) as usize, self.table());
        let value = table.inventor.value(&table.properties[slot], position, self.crm.now)?;
        (table.value(&table.row(id)?, slot).as_ref() != Some(&value)).then(|| value.into_owned())
    }

    fn edit(&mut self, id: u64) -> Option<()> {
        let stage = self.table().slot("dealstage").filter(|_| self.dice.chance(0.4));
        let slot = stage.or_else(|| self.pick_slot(is_editable))?;
        let value = self.other_value(id, slot)?;
        self.crm.edit(self.object, id, vec![(slot, value)], SOURCE).ok().map(drop)
    }

    /// Makes the record that the seed would have given at a later position, with its links.
    fn create(&mut self) -> Option<u64> {
        let (object, table, now) = (self.object, self.table(), self.crm.now);
        let position = table.seeded.ids.len() + table.changed.len();
        let invented = table.defined().filter(|(_, property)| !property.unique);
        let values = invented
            .filter_map(|(slot, property)| Some((slot, table.inventor.value(property, position, now)?.into_owned())));
        let (values, id) = (values.collect(), self.crm.mint_id(object));
        self.crm.create(object, id, values, SOURCE).ok()?;
        for (_, to) in self.crm.links.seeded.clone().into_iter().filter(|pair| pair.0 == object) {
            let targets = &self.crm.tables[to].seeded.ids;
            let target = targets[position % targets.len()];
            let primary: Vec<_> =
                self.crm.link_types(object, to).iter().filter(|kind| kind.primary).map(|kind| kind.id).collect();
            // The target may be gone by now, and then the record has no such link.
            drop(self.crm.link((object, id), (to, target), &primary));
        }
        Some(id)
    }

    fn merge(&mut self, id: u64, mode: MergeMode) -> Option<u64> {
        let kind = &self.table().kind;
        let mergeable = kind.custom || ["contacts", "companies", "deals", "tickets"].iter().any(|name| kind.is(name));
        let other = self.pick_live(self.object).filter(|_| mergeable)?;
        self.crm.merge(self.object, id, other, mode).ok()
    }

    fn relink(&mut self, id: u64, objects: &[Object], add: bool) -> Option<()> {
        let from = (self.object, id);
        let usual: Vec<_> =
            self.crm.links.seeded.iter().filter(|pair| pair.0 == self.object).map(|pair| pair.1).collect();
        let to = *self.dice.pick(if self.crm.links.seeded.is_empty() { objects } else { &usual })?;
        let linked: Vec<_> = self.crm.links_of(from, to).into_keys().collect();
        if add {
            let target = self.pick_live(to).filter(|target| !linked.contains(target))?;
            let labels =
                if self.dice.chance(0.3) { vec![self.crm.label_type(from.0, to, "Partner")] } else { Vec::new() };
            return self.crm.link(from, (to, target), &labels).ok();
        }
        self.crm.unlink(from, (to, *self.dice.pick(&linked)?));
        Some(())
    }
}
