//! What is held of one record, and what a new reading of it means. No I/O.

use serde::{Deserialize, Serialize};
use spoke_proto::raw::Origin;
use spoke_proto::schema::BIN_MS;

use super::Ticket;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    Live,
    Archived {
        at_ms: i64,
    },
    /// Its days in the bin ran out. Its row stays, archived.
    Expired,
    Merged {
        into: u64,
    },
    /// Kept for a while, so that a late reply cannot bring it back.
    Erased {
        at_ms: i64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Held {
    pub standing: Standing,
    /// Of the row, without the properties that are computed at read time.
    pub hash: u64,
    pub modified_ms: i64,
    /// The value that search filters on, which users can set. 0 where there is none.
    pub created_ms: i64,
    pub changed: Ticket,
    /// Its row is in `rejects`.
    pub rejected: bool,
}

impl Held {
    pub fn gone(standing: Standing) -> Self {
        Self { standing, hash: 0, modified_ms: 0, created_ms: 0, changed: Ticket::default(), rejected: false }
    }

    pub fn is_live(&self) -> bool {
        self.standing == Standing::Live
    }

    pub fn is_archived(&self) -> bool {
        matches!(self.standing, Standing::Archived { .. })
    }

    pub fn is_merged(&self) -> bool {
        matches!(self.standing, Standing::Merged { .. })
    }

    /// Whether the count audit expects search to find it.
    pub fn is_counted(&self, created_before: i64) -> bool {
        self.is_live() && self.created_ms < created_before
    }

    /// Where it stands once no direct read finds it. `None` if that is no news.
    pub fn standing_when_lost(&self, now_ms: i64) -> Option<Standing> {
        match self.standing {
            Standing::Archived { at_ms } if now_ms - at_ms >= BIN_MS => Some(Standing::Expired),
            Standing::Live | Standing::Archived { .. } => Some(Standing::Erased { at_ms: now_ms }),
            Standing::Expired | Standing::Merged { .. } | Standing::Erased { .. } => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Same,
    /// The record changed here after the request was sent, so either reading may be the newer. Read it again.
    Stale,
    Send(Origin),
}

/// The circumstances of a reading.
#[derive(Clone, Copy, Debug)]
pub struct Occasion {
    pub asked: Ticket,
    /// Send the row whatever the hash says.
    pub resend: bool,
    /// A record that is not held, and was last modified before this, is history rather than news.
    pub past_ms: i64,
    /// The columns have changed, and not every record has been read since.
    pub backfilling: bool,
}

pub fn judge(held: Option<&Held>, read: &Held, occasion: Occasion) -> Verdict {
    let Some(held) = held else {
        return Verdict::Send(if read.modified_ms < occasion.past_ms { Origin::Load } else { Origin::Change });
    };
    let moved = held.standing != read.standing || held.modified_ms != read.modified_ms;
    if !moved && held.hash == read.hash {
        if occasion.resend { Verdict::Send(Origin::Load) } else { Verdict::Same }
    } else if held.changed > occasion.asked {
        Verdict::Stale
    } else if moved {
        Verdict::Send(Origin::Change)
    } else if occasion.backfilling {
        Verdict::Send(Origin::Backfill)
    } else {
        Verdict::Send(Origin::Recalculation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn live() -> Held {
        Held { hash: 1, modified_ms: 100, ..Held::gone(Standing::Live) }
    }

    fn occasion() -> Occasion {
        Occasion { asked: Ticket::default(), resend: false, past_ms: 50, backfilling: false }
    }

    #[test]
    fn a_value_that_moves_alone_is_a_recalculation_unless_the_columns_changed() {
        let read = Held { hash: 2, ..live() };
        assert_eq!(judge(Some(&live()), &read, occasion()), Verdict::Send(Origin::Recalculation));
        let backfilling = Occasion { backfilling: true, ..occasion() };
        assert_eq!(judge(Some(&live()), &read, backfilling), Verdict::Send(Origin::Backfill));
    }

    #[test]
    fn an_edit_met_by_a_resync_is_still_a_change() {
        let resync = Occasion { resend: true, ..occasion() };
        assert_eq!(judge(Some(&live()), &live(), resync), Verdict::Send(Origin::Load));
        let edited = Held { hash: 2, modified_ms: 101, ..live() };
        assert_eq!(judge(Some(&live()), &edited, resync), Verdict::Send(Origin::Change));
    }

    #[test]
    fn a_record_that_outlives_the_bin_is_not_erased() {
        let archived = Held { standing: Standing::Archived { at_ms: 0 }, ..live() };
        assert_eq!(archived.standing_when_lost(BIN_MS - 1), Some(Standing::Erased { at_ms: BIN_MS - 1 }));
        assert_eq!(archived.standing_when_lost(BIN_MS), Some(Standing::Expired));
    }
}
