//! Dividing an id space among parallel cursors, knowing only the pages read so far. No I/O.
//!
//! Ids come in clusters, so equal slices would leave most cursors idle. Instead, whenever a cursor is free, the span
//! with the most pages left at its current density is cut in two. A cut wastes part of a call, so cutting stops while
//! the waste is above a small share of the work.

use std::ops::Range;

const PAGE: u64 = spoke_hubspot::PAGE as u64;
pub const CURSORS: usize = 12;
/// A short load fits in one burst of the rate limit, so only the replies' latency holds it back.
pub const CURSORS_SHORT: usize = 24;
/// A span with fewer pages left is done before a cut would pay.
const SMALLEST_CUT: u64 = 4;
/// With fewer cursors than this a load is too slow for waste to matter. A long load needs more to reach the rate limit.
const FEWEST_CURSORS: usize = 4;
const FEWEST_CURSORS_LONG: usize = 7;
const LONG_PAGES: u64 = 200;
const WASTE_ALLOWED: f64 = 17.0;
const WASTE_PER_PAGE: f64 = 0.04;

/// The id at which the next page begins, if this one behaved as a page of ids from `start` should. HubSpot does not
/// promise that its cursors are ids, so every page is a probe.
pub fn next_id(start: u64, ids: &[u64], after: Option<&str>) -> Option<u64> {
    let Some(after) = after else { return ids.iter().all(|id| *id >= start).then_some(u64::MAX) };
    let next = after.parse().ok()?;
    (ids.is_sorted() && *ids.first()? >= start && *ids.last()? < next).then_some(next)
}

#[derive(Debug)]
struct Span {
    ids: Range<u64>,
    /// The width of its latest page.
    ids_per_page: Option<u64>,
    busy: bool,
    /// How often it was cut since that page.
    cuts: u8,
}

impl Span {
    fn new(ids: Range<u64>, ids_per_page: Option<u64>) -> Self {
        Self { ids, ids_per_page, busy: false, cuts: 0 }
    }
}

#[derive(Debug)]
pub struct Spans {
    spans: Vec<Span>,
    /// How many records the spans hold in all, and their highest id, where known.
    expected: Option<u64>,
    top: u64,
    records: u64,
    pages: u64,
    waste: f64,
}

impl Spans {
    pub fn new(ranges: Vec<Range<u64>>) -> Self {
        let spans = ranges.into_iter().map(|ids| Span::new(ids, None)).collect();
        Self { spans, expected: None, top: u64::MAX, records: 0, pages: 0, waste: 0.0 }
    }

    pub fn expect(&mut self, records: u64, top: Option<u64>) {
        (self.expected, self.top) = (Some(records), top.unwrap_or(u64::MAX));
    }

    pub fn ranges(&self) -> Vec<Range<u64>> {
        self.spans.iter().map(|span| span.ids.clone()).collect()
    }

    /// The ids of a span to read the next page of. With `cut`, a busy span may be cut to make one.
    pub fn take(&mut self, cut: bool) -> Option<Range<u64>> {
        if cut && self.spans.iter().all(|span| span.busy) {
            self.cut();
        }
        let span = self.spans.iter_mut().find(|span| !span.busy)?;
        span.busy = true;
        Some(span.ids.clone())
    }

    /// Where the span that was taken at `start` ends now.
    pub fn end_of(&self, start: u64) -> u64 {
        self.spans.iter().find(|span| span.ids.start == start).map_or(start, |span| span.ids.end)
    }

    /// The page from `start` held these ascending ids, and the next one begins at `next`.
    pub fn advance(&mut self, start: u64, ids: &[u64], next: u64) {
        let Some(at) = self.spans.iter().position(|span| span.ids.start == start) else { return };
        let span = &mut self.spans[at];
        let kept = ids.partition_point(|id| *id < span.ids.end) as u64;
        self.records += kept;
        self.pages += 1;
        if next < span.ids.end {
            let width = next - ids.first().copied().unwrap_or(start);
            *span = Span::new(next..span.ids.end, Some(width.max(1)));
        } else {
            self.waste += 1.0 - kept as f64 / PAGE as f64;
            self.spans.remove(at);
        }
    }

    fn cut(&mut self) {
        // With no count, or past it, guess that as much is left as has been read.
        let left = self.expected.and_then(|expected| expected.checked_sub(self.records)).unwrap_or(self.records);
        let most = left.div_ceil(PAGE).saturating_sub(self.spans.len().saturating_sub(1) as u64);
        // Each open span will waste half a call at its end.
        let waste = self.waste + self.spans.len() as f64 / 2.0;
        let cursors = match waste <= WASTE_ALLOWED + WASTE_PER_PAGE * self.pages as f64 {
            true if self.pages + most <= LONG_PAGES => CURSORS_SHORT,
            true => CURSORS,
            false if most > LONG_PAGES => FEWEST_CURSORS_LONG,
            false => FEWEST_CURSORS,
        };
        if self.spans.len() >= cursors {
            return;
        }
        // A span may be mostly gap, so once a cut has missed, each waits for word of the last.
        let cuts = if self.waste < 1.0 { 2 } else { 1 };
        let width = |span: &Span| span.ids.end.min(self.top).saturating_sub(span.ids.start);
        // If a density accounts for all the records that are left, it likely holds throughout.
        let total_width: u64 = self.spans.iter().map(width).sum();
        let is_even = |ids_per_page: &u64| (total_width / ids_per_page).abs_diff(left / PAGE) <= left / PAGE / 4;
        let pages_left = |span: &Span| {
            let trusted = span.ids_per_page.filter(|ids_per_page| span.cuts < cuts || is_even(ids_per_page));
            trusted.map_or(0, |ids_per_page| (width(span) / ids_per_page).min(most))
        };
        let largest = self.spans.iter().map(pages_left).enumerate().max_by_key(|(_, pages)| *pages);
        let Some((at, pages)) = largest.filter(|(_, pages)| *pages >= SMALLEST_CUT) else { return };
        let inherited = self.spans[at].ids_per_page.filter(is_even);
        let span = &mut self.spans[at];
        // A near cut is likelier to fall within the cluster.
        let kept_pages = pages.div_ceil(2).min(most.div_ceil(4).max(3));
        let middle = span.ids.start + span.ids_per_page.unwrap_or(1) * kept_pages;
        let upper = middle..std::mem::replace(&mut span.ids.end, middle);
        span.cuts += 1;
        self.spans.insert(at + 1, Span::new(upper, inherited));
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::state::records::ALL_IDS;

    /// Clusters of very different sizes and densities, with gaps of any width between them.
    fn clustered(count: usize, clusters: usize, seed: u64) -> Vec<u64> {
        let mut rng = StdRng::seed_from_u64(seed);
        let (mut id, mut step) = (0, 3);
        let next = |_| {
            if rng.random_range(0..count) < clusters {
                id += 10u64.pow(rng.random_range(3..11));
                step = 10u64.pow(rng.random_range(0..4)) + 1;
            }
            id += rng.random_range(1..=step);
            id
        };
        (0..count).map(next).collect()
    }

    /// The calls and the rounds of parallel calls that reading every id takes.
    fn load(ids: &[u64]) -> (u64, u64) {
        let mut spans = Spans::new(vec![ALL_IDS]);
        spans.expect(ids.len() as u64, ids.last().copied());
        let (mut read, mut rounds) = (Vec::new(), 0);
        while !spans.ranges().is_empty() {
            rounds += 1;
            for range in std::iter::from_fn(|| spans.take(true)).collect::<Vec<_>>() {
                let rest = &ids[ids.partition_point(|id| *id < range.start)..];
                let page = &rest[..rest.len().min(PAGE as usize)];
                let next = if rest.len() > page.len() { page[page.len() - 1] + 1 } else { u64::MAX };
                read.extend(page.iter().filter(|id| **id < spans.end_of(range.start)).copied());
                spans.advance(range.start, page, next);
            }
        }
        read.sort_unstable();
        assert_eq!(read, ids);
        (spans.pages, rounds)
    }

    #[test]
    fn ten_thousand_records_take_few_rounds_and_waste_few_calls() {
        for (seed, (clusters, most_calls, most_rounds)) in
            (0..30).zip([(0, 122, 9), (3, 124, 24), (10, 128, 32)].into_iter().cycle())
        {
            let (calls, rounds) = load(&clustered(10_000, clusters, seed));
            assert!(calls <= most_calls && rounds <= most_rounds, "seed {seed}: {calls} calls in {rounds} rounds");
        }
    }

    #[test]
    fn a_large_uneven_load_keeps_enough_cursors_busy() {
        for (seed, clusters) in (0..3).zip([5, 30, 300]) {
            let (calls, rounds) = load(&clustered(200_000, clusters, seed));
            // At 300 ms a call, 350 rounds are what 19 calls a second allow.
            assert!(calls <= 2200 && rounds <= 350, "seed {seed}: {calls} calls in {rounds} rounds");
        }
    }
}
