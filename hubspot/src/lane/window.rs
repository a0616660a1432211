//! Counts calls against a limit whose window slides. No I/O, and the time is passed in.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// HubSpot counts a call at some moment between its sending and its reply. So a call holds its place from when it is
/// sent until one span after its reply, and then no span can hold more than the limit on HubSpot's side.
pub(super) struct Window {
    pub limit: usize,
    pub span: Duration,
    in_flight: usize,
    /// When each was answered, and whether it also has a lane of its own.
    answered: VecDeque<(Instant, bool)>,
    /// How many of the calls held have a lane of their own. HubSpot may or may not count them here.
    side_calls: usize,
    admitted: u64,
    reported: Option<Report>,
}

/// What the headers said, less what this process knew of.
struct Report {
    others: isize,
    call: u64,
    at: Instant,
}

#[derive(Clone, Copy)]
pub(super) struct Ticket {
    call: u64,
    held: usize,
    in_flight: usize,
    side: bool,
}

impl Window {
    pub fn new(limit: usize, span: Duration) -> Self {
        Self { limit, span, in_flight: 0, answered: VecDeque::new(), side_calls: 0, admitted: 0, reported: None }
    }

    /// What calls that are not urgent may fill. The rest is kept free for those that are.
    pub fn bulk_limit(&self) -> usize {
        (self.limit - self.limit.div_ceil(25)).max(1)
    }

    /// `None` if there is room now. Otherwise when to look again, unless a reply comes first.
    pub fn full_until(&mut self, urgent: bool, now: Instant) -> Option<Instant> {
        while let Some((_, side)) = self.answered.pop_front_if(|(at, _)| *at + self.span <= now) {
            self.side_calls -= usize::from(side);
        }
        self.reported.take_if(|report| report.at + self.span <= now);
        let others = self.reported.as_ref().map_or(0, |report| report.others.max(-(self.side_calls as isize)));
        if self.held().saturating_add_signed(others) < if urgent { self.limit } else { self.bulk_limit() } {
            return None;
        }
        let oldest = self.answered.front().map(|(at, _)| *at).into_iter();
        Some(oldest.chain(self.reported.as_ref().map(|report| report.at)).min().unwrap_or(now) + self.span)
    }

    pub fn admit(&mut self, side: bool) -> Ticket {
        self.in_flight += 1;
        self.side_calls += usize::from(side);
        self.admitted += 1;
        Ticket { call: self.admitted, held: self.held(), in_flight: self.in_flight - 1, side }
    }

    pub fn answer(&mut self, ticket: Ticket, now: Instant) {
        self.in_flight -= 1;
        self.answered.push_back((now, ticket.side));
    }

    /// HubSpot had counted `used` calls when it took this one. Only the latest call's figure is kept.
    pub fn report(&mut self, ticket: Ticket, used: usize, now: Instant) {
        if self.reported.as_ref().is_none_or(|report| report.call < ticket.call) {
            let surplus = used as isize - ticket.held as isize;
            // A shortfall may be calls that this one overtook. Only the rest shows that HubSpot counts fewer than was
            // believed. An earlier figure is believed if it is too large to have come from overtaking itself.
            let overtaken = ticket.in_flight as isize;
            let believed = self.reported.as_ref().map(|report| report.others).filter(|others| *others > overtaken);
            let others = believed.unwrap_or(0).clamp(surplus, surplus + overtaken);
            self.reported = Some(Report { others, call: ticket.call, at: now });
        }
    }

    /// More than a span has passed on HubSpot's clock.
    pub fn forget(&mut self) {
        self.side_calls -= self.answered.drain(..).filter(|(_, side)| *side).count();
        self.reported = None;
    }

    fn held(&self) -> usize {
        self.in_flight + self.answered.len()
    }
}
