//! The stage's loop.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use spoke_log::{StageContext, trace};
use spoke_proto::{Error, ErrorKind, Result, time};

use crate::engine::{Engine, Round};
use crate::intake::Intake;
use crate::mend::{self, Mender};
use crate::store::Store;
use crate::{QuerySettings, STAGE};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const REOPEN_PAUSE: Duration = Duration::from_secs(15);
/// How often `run --once` tries something that keeps failing.
const TRIES_ONCE: u32 = 6;

/// Runs the processor until it is stopped, or drained and up to date. Blocks.
///
/// With `once`, a query that is failing is the result, after everything else has been committed.
pub fn run(ctx: StageContext, queries: BTreeMap<String, QuerySettings>) -> Result<()> {
    // After an unclear commit nothing in memory can be trusted, so every try begins by fencing and reading the state.
    match wait_out(&ctx, STAGE, REOPEN_PAUSE, || serve(&ctx, &queries)) {
        Err(error) if error.is(ErrorKind::Transient) && ctx.stop.is_cancelled() => Ok(()),
        outcome => outcome,
    }
}

fn serve(ctx: &StageContext, queries: &BTreeMap<String, QuerySettings>) -> Result<()> {
    ctx.log.ensure_topics(&[ctx.topics.raw(), ctx.topics.catalog(), ctx.topics.commands()])?;
    let mut store = Store::open(ctx)?;
    let mut mender = Mender::open(&mut store)?;
    let mut intake = Intake::open(&store)?;
    let mut engine = Engine::open(&mut store, queries)?;
    store.report();
    ctx.board.healed(STAGE);
    let (mut drain_to, mut round) = (None, Round::Catching);
    while !ctx.stop.is_cancelled() {
        if drain_to.is_none() && ctx.drain.is_cancelled() {
            drain_to = Some(mend::raw_extent(ctx)?.end);
        }
        let begins_to_finish = round == Round::Catching && drain_to.is_some_and(|end| intake.position() >= end);
        if begins_to_finish {
            round = Round::Finishing;
        }
        (store.trace, store.message_ms) = (None, time::now_ms());
        engine.prepare(&mut store, begins_to_finish, round)?;
        if mender.do_chore(&mut store)? {
            engine.commit(&mut store, Round::Replicating)?;
            continue;
        }
        // A drain's backlog comes first, so that a run by cron emits each result once.
        let is_busy = (drain_to.is_none() || round == Round::Finishing) && engine.has_work(round);
        if is_busy {
            engine.commit(&mut store, round)?;
        }
        if round == Round::Finishing {
            if is_busy {
                continue;
            }
            ctx.board.update(|status| status.raw_lag = 0);
            let failure = mender.open_gap().cloned().or_else(|| engine.failure());
            return failure.filter(|_| ctx.once).map_or(Ok(()), Err);
        }
        let parent = intake.wait(is_busy)?.map(str::to_owned);
        if intake.has_messages() {
            let span = tracing::info_span!("processor.batch");
            trace::follow(&span, parent.as_deref());
            let _entered = span.enter();
            intake.apply_batch(&mut store, &mut mender)?;
            engine.commit(&mut store, Round::Replicating)?;
        } else {
            intake.keep_position(&mut store)?;
        }
        intake.report_lag(&store)?;
    }
    Ok(())
}

/// Ends the work in hand, uncommitted, once the stage has been told to stop.
pub fn stopping() -> Error {
    Error::transient("the processor is stopping")
}

/// Tries again after an outage, showing it under `subject`, until it works or the stage stops.
pub fn wait_out<T>(
    ctx: &StageContext,
    subject: &str,
    longest_pause: Duration,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let mut failures = 0;
    loop {
        let began = Instant::now();
        let error = match attempt() {
            Err(error) if matches!(error.kind, ErrorKind::Transient | ErrorKind::OutOfRange) => error,
            outcome => return outcome.inspect(|_| ctx.board.healed(subject)),
        };
        if ctx.stop.is_cancelled() {
            return Err(stopping());
        }
        // Something that worked for a good while before it failed starts afresh.
        failures = if !ctx.once && began.elapsed() > 4 * longest_pause { 1 } else { failures + 1 };
        if ctx.once && failures >= TRIES_ONCE {
            return Err(Error { kind: ErrorKind::Failed, ..error });
        }
        ctx.board.problem(subject, &error);
        let until = Instant::now() + longest_pause.min(FIRST_PAUSE * 2u32.pow(failures.min(10) - 1));
        while Instant::now() < until && !ctx.stop.is_cancelled() {
            std::thread::sleep(FIRST_PAUSE / 4);
        }
    }
}
