//! The gate against a model of HubSpot's sliding window, on a clock that the test moves.

use std::collections::VecDeque;

use governor::clock::FakeRelativeClock;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

const LIMIT: usize = 190;
const SPAN_MS: u64 = 10_000;
const STEP_MS: u64 = 5;

#[derive(Default)]
struct Scene {
    calls: usize,
    /// Another process calls this often.
    other_every_ms: Option<u64>,
    /// Every nth call reads associations, and whether HubSpot counts those in the window.
    side: Option<(usize, bool)>,
}

#[derive(Default)]
struct Run {
    elapsed_ms: u64,
    refused: usize,
    longest_poll_wait_ms: u64,
}

struct Flight {
    ticket: Ticket,
    arrives_ms: u64,
    answered_ms: u64,
    counted: bool,
    has_headers: bool,
    used: usize,
}

/// A load of 32 calls at a time that take 300 ms each, beside a poll every two seconds.
fn load(scene: &Scene) -> Run {
    let (start, clock) = (Instant::now(), FakeRelativeClock::default());
    let mut gate = Gate::new(Window::new(LIMIT, Duration::from_millis(SPAN_MS)), clock.clone());
    let (mut random, mut run) = (StdRng::seed_from_u64(1), Run::default());
    let (mut server, mut flights) = (VecDeque::<u64>::new(), Vec::<Flight>::new());
    let (mut sent, mut poll_due_ms) = (0, 1000);
    while sent < scene.calls || !flights.is_empty() {
        let (ms, now) = (run.elapsed_ms, start + Duration::from_millis(run.elapsed_ms));
        server.retain(|at| at + SPAN_MS > ms);
        if scene.other_every_ms.is_some_and(|every| ms % every == 0) && server.len() < LIMIT {
            server.push_back(ms);
        }
        for flight in flights.iter_mut().filter(|flight| flight.arrives_ms == ms && flight.counted) {
            if server.len() < LIMIT {
                server.push_back(ms)
            } else {
                run.refused += 1
            }
            flight.used = server.len();
        }
        for flight in flights.extract_if(.., |flight| flight.answered_ms == ms) {
            if flight.has_headers {
                gate.window.report(flight.ticket, flight.used, now);
            }
            gate.window.answer(flight.ticket, now);
        }
        let mut fly = |ticket, side: bool| {
            let arrives_ms = ms + STEP_MS * random.random_range(1..20);
            let counted = !side || scene.side.is_some_and(|(_, counted)| counted);
            Flight { ticket, arrives_ms, answered_ms: ms + 300, counted, has_headers: !side, used: 0 }
        };
        if ms >= poll_due_ms
            && let Ok(ticket) = gate.admit(true, false, now)
        {
            flights.push(fly(ticket, false));
            run.longest_poll_wait_ms = run.longest_poll_wait_ms.max(ms - poll_due_ms);
            poll_due_ms += 2000;
        }
        while sent < scene.calls && flights.len() < 32 {
            let side = scene.side.is_some_and(|(nth, _)| sent % nth == 0);
            let Ok(ticket) = gate.admit(false, side, now) else { break };
            flights.push(fly(ticket, side));
            sent += 1;
        }
        run.elapsed_ms += STEP_MS;
        clock.advance(Duration::from_millis(STEP_MS));
    }
    run
}

fn share_of_ceiling(counted_calls: usize, run: &Run) -> f64 {
    (counted_calls as u64 * SPAN_MS) as f64 / (LIMIT as u64 * run.elapsed_ms) as f64
}

#[test]
fn a_short_load_goes_out_without_waiting() {
    let run = load(&Scene { calls: 128, ..Scene::default() });
    assert_eq!(run.refused, 0);
    assert!(run.elapsed_ms <= 5 * 300 + STEP_MS, "{} ms", run.elapsed_ms);
}

#[test]
fn a_long_load_nears_the_ceiling_and_holds_up_no_poll() {
    let run = load(&Scene { calls: 2000, ..Scene::default() });
    assert_eq!((run.refused, run.longest_poll_wait_ms), (0, 0));
    assert!(share_of_ceiling(2000, &run) > 0.88, "{}", share_of_ceiling(2000, &run));
}

#[test]
fn association_reads_take_room_only_if_hubspot_counts_them() {
    for (counted, calls) in [(true, 2400), (false, 2000)] {
        let run = load(&Scene { calls: 2400, side: Some((6, counted)), ..Scene::default() });
        assert!(run.refused < 12, "{} refused", run.refused);
        assert!(share_of_ceiling(calls, &run) > 0.85, "{counted}: {}", share_of_ceiling(calls, &run));
    }
}

#[test]
fn room_is_left_for_another_process_on_the_token() {
    let run = load(&Scene { calls: 2000, other_every_ms: Some(125), ..Scene::default() });
    assert!(run.refused < 20, "{} refused", run.refused);
    let others = (run.elapsed_ms / 125) as usize;
    assert!(share_of_ceiling(2000 + others, &run) > 0.85, "{}", share_of_ceiling(2000 + others, &run));
}
