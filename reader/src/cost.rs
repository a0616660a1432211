//! What reading costs in calls. The scheduler and `spoke check` go by the same figures. No I/O.

use spoke_hubspot::{Demand, LINK_BATCH, PAGE, SEARCH_PAGE};
use spoke_proto::time::DAY_MS;

use crate::Mode;
use crate::object::OVERLAP_MS;
use crate::select::{ChosenLink, ChosenObject};

/// How many polls may pass before one that finds changes looks for new properties.
pub const POLLS_PER_DEFINITIONS: f64 = 15.0;
/// How many pages of the recycle bin are read in one `lookback`, on average.
pub const BIN_PAGES_PER_LOOKBACK: u64 = 20;

pub fn pages(records: u64) -> u64 {
    records.div_ceil(PAGE as u64).max(1)
}

pub fn link_batches(records: u64) -> u64 {
    records.div_ceil(LINK_BATCH as u64)
}

#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub live: u64,
    pub archived: u64,
    /// Its property names overflow a URL, so each page is listed and then read.
    pub wide: bool,
}

impl Size {
    /// The pages of one pass over every record.
    pub fn pages(self) -> u64 {
        pages(self.live) + pages(self.archived)
    }

    pub fn pass_calls(self) -> u64 {
        self.pages() + self.archived.div_ceil(PAGE as u64) + if self.wide { pages(self.live) } else { 0 }
    }
}

/// `changing` is the share of polls that find a change, and `followers` the streams that are read after one.
pub fn of_object(object: &ChosenObject, size: Size, changing: f64, followers: usize) -> Demand {
    if object.mode == Mode::Initial {
        return Demand::default();
    }
    // A poll that finds changes reads them, and passes over every second audit.
    let audits = if size.live + size.archived == 0 { 0.0 } else { 1.0 / (1.0 + changing) };
    let definitions = changing.min(1.0 / POLLS_PER_DEFINITIONS);
    let each_poll = 1.0 + audits + definitions + changing * (1 + followers) as f64;
    let bin = size.archived.div_ceil(PAGE as u64).min(BIN_PAGES_PER_LOOKBACK);
    let polls = Demand::daily(each_poll, object.poll_interval.0) + Demand::daily(2.0 + bin as f64, object.lookback.0);
    let sweeps = Demand::daily(size.pass_calls() as f64, object.full_sweep.0);
    if changing > 0.0 { Demand { sweeps, quiet: 0.0, busy: polls } } else { Demand { sweeps, quiet: polls, busy: 0.0 } }
}

pub fn of_link(link: &ChosenLink, from_records: u64) -> Demand {
    Demand { sweeps: Demand::daily(link_batches(from_records) as f64, link.sweep.0), ..Demand::default() }
}

/// The calls that so many changes in a day add when they are too many for one page of each poll.
pub fn of_changes(object: &ChosenObject, changes: u64) -> u64 {
    let polls = Demand::daily(1.0, object.poll_interval.0);
    let each_poll = changes as f64 / polls;
    let in_overlap = changes as f64 * OVERLAP_MS as f64 / DAY_MS as f64;
    let beyond_first = |records: f64, page: usize| (records / page as f64 - 0.5).max(0.0);
    let further_pages = beyond_first(each_poll + in_overlap, SEARCH_PAGE) + beyond_first(each_poll, PAGE);
    // Each change falls in two rereads.
    (polls * further_pages) as u64 + 2 * changes / SEARCH_PAGE as u64
}

/// The calls that parallel cursors waste where their ranges meet.
pub fn overlap_calls(records: u64) -> u64 {
    let pages = pages(records);
    (pages / 8).min(8 + pages / 100)
}
