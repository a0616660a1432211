//! Reading listings for a command, outside any stage: their cost for `check`, and their rows for `verify`.

use spoke_hubspot::{Client, Demand, Purpose};
use spoke_proto::time::DAY_MS;
use spoke_proto::{Error, ErrorKind, Result, Row, Schema};

use super::events::{DEEP_MS, time_of};
use super::pages::{Pages, Parent, is_unavailable};
use super::table::{Paging, Reading};
use super::{ListingPlan, Stream};

/// A check reads this many of a listing's parents at most, and this many pages of each.
const SAMPLED_PARENTS: usize = 5;
const SAMPLED_PAGES: u64 = 20;

/// What a listing will cost.
#[derive(Clone, Debug)]
pub struct Estimate {
    pub name: String,
    pub layout: Schema,
    /// `None` if there are more than a check reads. HubSpot gives no totals, so the calls are then a lower bound.
    pub rows: Option<u64>,
    pub load_calls: u64,
    pub daily_calls: u64,
    pub read_whole: bool,
    /// Why it cannot be read.
    pub problem: Option<Error>,
}

/// What some of a listing's parents took.
#[derive(Default)]
struct Sample {
    calls: u64,
    rows: u64,
    /// Of the events, those of the last two days.
    recent: u64,
    cut_short: bool,
}

pub async fn estimate(client: &Client, plan: &ListingPlan) -> Result<Vec<Estimate>> {
    let streams = plan.resolve()?;
    futures::future::try_join_all(streams.iter().map(|stream| estimate_one(client, plan, stream))).await
}

async fn estimate_one(client: &Client, plan: &ListingPlan, stream: &Stream) -> Result<Estimate> {
    let mut estimate = Estimate {
        name: stream.listing.name.to_owned(),
        layout: stream.layout.clone(),
        rows: None,
        load_calls: 0,
        daily_calls: 0,
        read_whole: stream.listing.reading == Reading::Whole,
        problem: None,
    };
    match measure(client, plan, stream, &mut estimate).await {
        Err(error) if is_unavailable(&error) => estimate.problem = Some(error),
        measured => measured?,
    }
    Ok(estimate)
}

async fn measure(client: &Client, plan: &ListingPlan, stream: &Stream, estimate: &mut Estimate) -> Result<()> {
    let (parents, parent_calls) = stream.listing.parents(client, Purpose::Verify, &plan.objects).await?;
    let page_size = match stream.listing.feed.paging {
        Paging::None => u64::MAX,
        Paging::Cursor(size) | Paging::Offset(size) | Paging::PostedOffset(size) => size.into(),
    };
    let (sized, others): (Vec<_>, Vec<_>) = parents.values().partition(|parent| parent.rows.is_some());
    let sizes = || sized.iter().filter_map(|parent| parent.rows);
    let (mut sample, mut sampled) = (Sample::default(), 0);
    for parent in others.iter().step_by(others.len().div_ceil(SAMPLED_PARENTS).max(1)) {
        sampled += 1;
        match sample.add(client, stream, parent).await {
            Err(error) if is_unavailable(&error) && !parent.name.is_empty() => {}
            added => added?,
        }
    }
    let scaled = |count: u64| (count * others.len() as u64).div_ceil(sampled.max(1));
    let sized_calls: u64 = sizes().map(|rows| rows.div_ceil(page_size).max(1)).sum();
    estimate.load_calls = parent_calls + sized_calls + scaled(sample.calls);
    let all_counted = !sample.cut_short && sampled == others.len() as u64;
    estimate.rows = all_counted.then(|| sizes().sum::<u64>() + sample.rows);
    let (mut round, mut once_a_day) = (estimate.load_calls, 0);
    if !estimate.read_whole {
        let pages_in = |ms: i64| (scaled(sample.recent) as f64 * ms as f64 / DEEP_MS as f64) as u64 / page_size;
        let span_ms = stream.lookback.ms() + (stream.every.as_millis() as i64).min(DAY_MS);
        (round, once_a_day) = (parent_calls + parents.len() as u64 + pages_in(span_ms), pages_in(DEEP_MS));
    }
    if plan.settings.mode != crate::Mode::Initial {
        estimate.daily_calls = Demand::daily(round as f64, stream.every).ceil() as u64 + once_a_day;
    }
    Ok(())
}

impl Sample {
    async fn add(&mut self, client: &Client, stream: &Stream, parent: &Parent) -> Result<()> {
        let mut rows = Rows::new(client, stream, parent);
        while !rows.done && rows.pages.calls < SAMPLED_PAGES {
            self.calls += 1;
            let page = rows.next().await?;
            self.rows += page.len() as u64;
            self.recent += page.iter().filter(|row| rows.time_of(row) > Some(client.now_ms() - DEEP_MS)).count() as u64;
        }
        self.cut_short |= !rows.done;
        Ok(())
    }
}

/// Visits a listing's rows as HubSpot has them now, masked. A row may come twice.
///
/// Returns whether that was all of them: not if a parent could not be read, or a history window applies.
pub async fn read_rows(
    client: &Client,
    plan: &ListingPlan,
    name: &str,
    visit: &mut (impl FnMut(Row) -> Result<()> + Send),
) -> Result<bool> {
    let stream = plan.stream(name, true)?;
    let (parents, _) = stream.listing.parents(client, Purpose::Verify, &plan.objects).await?;
    let mut complete = stream.since.is_none();
    for parent in parents.values() {
        let mut rows = Rows::new(client, &stream, parent);
        while !rows.done {
            match rows.next().await {
                Err(error) if is_unavailable(&error) && !parent.name.is_empty() => {
                    // A 400 means that the parent has no such rows, and never had.
                    complete &= error.is(ErrorKind::Refused);
                    break;
                }
                page => page?.into_iter().try_for_each(|row| visit(stream.masked(row)))?,
            }
        }
    }
    Ok(complete)
}

/// One parent's rows within the history window.
struct Rows<'a> {
    pages: Pages<'a>,
    reading: Reading,
    time_column: Option<usize>,
    since_ms: Option<i64>,
    done: bool,
}

impl<'a> Rows<'a> {
    fn new(client: &'a Client, stream: &'a Stream, parent: &'a Parent) -> Self {
        let (reading, since_ms) = (stream.listing.reading, stream.since.map(|since| since.ms(client.now_ms())));
        let mut pages = Pages::new(client, Purpose::Verify, stream.listing, parent);
        pages.bound(reading, since_ms, client.now_ms());
        Self { pages, reading, time_column: stream.time_column(), since_ms, done: false }
    }

    fn time_of(&self, row: &Row) -> Option<i64> {
        time_of(row, self.time_column?)
    }

    async fn next(&mut self) -> Result<Vec<Row>> {
        let mut rows = self.pages.next().await?.unwrap_or_default();
        let all = rows.len();
        rows.retain(|row| self.time_of(row).is_none_or(|ms| Some(ms) >= self.since_ms));
        self.done = self.pages.is_done() || rows.len() < all && matches!(self.reading, Reading::NewestFirst(_));
        Ok(rows)
    }
}
