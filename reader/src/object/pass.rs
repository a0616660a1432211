//! Passes over every record: the load, a backfill after the columns changed, and the rolling full sweep.

use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};
use spoke_hubspot::Purpose;
use spoke_proto::Result;

use super::walk::{Allowance, Walk, Walker};
use super::{Object, Reading};
use crate::rota::{ALL, Rota};
use crate::services::{due_after, slowed};
use crate::state::keys::Note;
use crate::state::records::{Records, Shelf};

/// Each does all that the ones before it do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Errand {
    /// Spread over `full_sweep`.
    Sweep,
    /// At once.
    Backfill,
    /// At once, sending every row.
    Load,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Pass {
    errand: Errand,
    began_ms: i64,
    rota: Rota,
}

/// Asks for a pass that begins after this moment. One that is under way ends first, unless it is a sweep.
pub fn request(records: &mut Records, errand: Errand) -> Result<()> {
    let errand = records.note(Note::Requested)?.map_or(errand, |earlier| errand.max(earlier));
    records.set_note(Note::Requested, &errand);
    Ok(())
}

pub fn begin_sweeps(records: &mut Records, now_ms: i64) {
    begin(records, Pass { errand: Errand::Sweep, began_ms: now_ms, rota: Rota::starting(now_ms) });
}

fn begin(records: &mut Records, pass: Pass) {
    // A stream of recent records has no use for a list of all the others.
    let live = if records.summary.since_ms.is_some() { Walk::Held(0) } else { Walk::listing() };
    records.set_note(Note::Pass, &pass);
    records.set_note(Note::LiveWalk, &live);
    records.set_note(Note::BinWalk, &Walk::listing());
    records.summary.unannounced |= pass.errand == Errand::Load;
}

/// The pass to work on, once any request has been taken up.
fn current(records: &mut Records, now_ms: i64, sweep_now: bool) -> Result<Option<Pass>> {
    let pass = records.note::<Pass>(Note::Pass)?;
    if pass.is_some_and(|pass| pass.errand != Errand::Sweep) {
        return Ok(pass);
    }
    let pass = match records.note(Note::Requested)? {
        Some(errand) => Pass { errand, began_ms: now_ms, rota: Rota::starting(now_ms) },
        None if sweep_now => Pass { errand: Errand::Sweep, began_ms: now_ms, rota: Rota::starting(0) },
        None => return Ok(pass),
    };
    records.clear_note(Note::Requested);
    begin(records, pass);
    Ok(Some(pass))
}

impl Object {
    /// Makes any pass that was asked for, and the part of the sweep that is due.
    pub async fn sweep(&self) -> Result<()> {
        if !self.is_loaded() {
            return Ok(());
        }
        if self.sweep_now.load(Ordering::Relaxed) {
            self.redefine(self.chosen.poll_interval.ms()).await?;
        }
        self.make_passes().await
    }

    /// Asks for every row to be read and sent again.
    pub async fn resync(&self) -> Result<()> {
        // Every record is read anyway, so no new property need wait.
        self.memory.lock().backfill_asked = None;
        self.records(|records| request(records, Errand::Load)).await?;
        self.bells.pass.notify_one();
        Ok(())
    }

    /// Whether a load or a backfill is under way or asked for.
    pub async fn is_reloading(&self) -> Result<bool> {
        self.records(|records| {
            let under_way = records.note::<Pass>(Note::Pass)?.is_some_and(|pass| pass.errand != Errand::Sweep);
            Ok(under_way || records.note::<Errand>(Note::Requested)?.is_some())
        })
        .await
    }

    pub(super) async fn make_passes(&self) -> Result<()> {
        loop {
            let (now_ms, sweep_now) = (self.now_ms(), self.take_sweep_now());
            let Some(pass) = self.records(move |records| current(records, now_ms, sweep_now)).await? else {
                return Ok(());
            };
            let go_on = match pass.errand {
                Errand::Sweep if sweep_now || self.follows_changes() => self.roll(pass, now_ms).await?,
                Errand::Sweep => false,
                Errand::Backfill | Errand::Load => self.hurry(pass).await?,
            };
            if !go_on {
                return Ok(());
            }
        }
    }

    /// Returns whether the next round is due at once.
    async fn roll(&self, pass: Pass, now_ms: i64) -> Result<bool> {
        let interval_ms = due_after(&self.services.ctx, slowed(self.chosen.full_sweep, self.pace().0.sweeps));
        let due = pass.rota.due(now_ms, interval_ms, self.size().pages());
        if due == 0 {
            return Ok(false);
        }
        let allowance = Allowance::new(due);
        let finished = self.walk_shelves(Purpose::Sweep.into(), &allowance).await?;
        let rota =
            if finished { pass.rota.next(now_ms, interval_ms) } else { pass.rota.after(allowance.used(), now_ms) };
        let pass = Pass { rota, ..pass };
        self.records(move |records| {
            if finished {
                begin(records, pass)
            } else {
                records.set_note(Note::Pass, &pass)
            }
            Ok(())
        })
        .await?;
        Ok(finished && rota.due(now_ms, interval_ms, 0) == ALL)
    }

    /// Returns whether it finished, which only the allowed hours prevent.
    async fn hurry(&self, pass: Pass) -> Result<bool> {
        let reading = Reading { purpose: Purpose::Load, resend: pass.errand == Errand::Load };
        if !self.services.may_load(self.name()) {
            return Ok(false);
        }
        if self.summary().loaded {
            self.redefine(self.chosen.poll_interval.ms()).await?;
        }
        let loaded = if self.summary().loaded { 0 } else { self.summary().live };
        self.services.status(self.name(), |status| status.loaded = loaded);
        if !self.walk_shelves(reading, &Allowance::new(ALL)).await? {
            return Ok(false);
        }
        let (layout, now_ms) = (self.shape().layout.clone(), self.now_ms());
        self.records(move |records| {
            if reading.resend {
                records.finish_load(&layout, pass.began_ms);
            }
            records.summary.backfilling &= records.note::<Errand>(Note::Requested)?.is_some();
            begin_sweeps(records, now_ms);
            Ok(())
        })
        .await?;
        self.services.store.flush().await?;
        self.show_settled();
        tracing::info!(stream = self.name(), records = self.summary().live, "read every record");
        Ok(true)
    }

    /// Returns whether both were walked to their ends.
    async fn walk_shelves(&self, reading: Reading, allowance: &Allowance) -> Result<bool> {
        let walk = async |shelf, note: Note| {
            let walk = self.records(move |records| records.note(note)).await?.unwrap_or_else(Walk::listing);
            Walker { object: self, shelf, reading, allowance, progress: Some(note) }.run(walk).await
        };
        let (live, bin) = futures::try_join!(walk(Shelf::Live, Note::LiveWalk), walk(Shelf::Bin, Note::BinWalk))?;
        Ok(live && bin)
    }

    /// Looks through one shelf now, outside any pass, for records that have come or gone.
    pub(super) async fn check_shelf(&self, shelf: Shelf, purpose: Purpose) -> Result<()> {
        let walker =
            Walker { object: self, shelf, reading: purpose.into(), allowance: &Allowance::new(ALL), progress: None };
        walker.run(Walk::listing()).await.map(drop)
    }

    pub(super) fn is_bin_unlistable(&self) -> bool {
        !self.chosen.kind.bin_listable || self.memory.lock().bin_unlistable
    }
}
