//! What listings and models share: each is a job that reads its source now and then, and sends what differs.
//!
//! A stage's jobs have a thread each, so that a slow or failing source holds up no other. The stage's own thread
//! takes commands and stores them, and a job deletes them once it has carried them out.

mod outbox;
mod publish;
mod snapshot;
mod spool;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

pub use outbox::{Outbox, Tag};
use parking_lot::Mutex;
pub use publish::Part;
pub use snapshot::{Repeats, Snapshot};
use spoke_log::{Inbox, StageContext};
use spoke_proto::command::Action;
use spoke_proto::status::Phase;
use spoke_proto::{Error, ErrorKind, Result, stored};

const TICK: Duration = Duration::from_millis(200);
const FIRST_RETRY: Duration = Duration::from_secs(2);
const LAST_RETRY: Duration = Duration::from_mins(15);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Due {
    Now,
    Later,
    /// In this mode there is nothing more to do.
    Never,
}

pub trait Job: Send {
    fn stream(&self) -> &str;

    /// As in the settings, such as `models.usage`. A model is also run by `spoke trigger`.
    fn subject(&self) -> &str;

    /// Reads its progress. It is called first, and again after a run that failed.
    fn restore(&mut self, outbox: &Outbox) -> Result<()>;

    fn due(&mut self) -> Due;

    /// One read of the source, committed on return. With `resync`, every row is sent, by a later run if this one fails.
    fn run(&mut self, outbox: &mut Outbox, resync: bool) -> Result<()>;

    /// Whether the whole stage must stop for this error of a run.
    fn is_fatal(&self, _: &Error) -> bool {
        false
    }
}

/// Runs jobs on a stage until told to stop, or until none has more to do. It blocks.
pub fn run_stage(ctx: &StageContext, stage: &str, jobs: &mut [impl Job]) -> Result<()> {
    let mut attempts = 0;
    loop {
        attempts += 1;
        let log_error = match session(ctx, stage, jobs) {
            Ok(jobs_result) => return jobs_result,
            Err(_) if ctx.stop.is_cancelled() => return Ok(()),
            Err(error) if !error.is(ErrorKind::Transient) || ctx.once && attempts == 3 => return Err(error),
            Err(error) => error,
        };
        ctx.board.problem(stage, &log_error);
        let until = Instant::now() + FIRST_RETRY;
        while Instant::now() < until && !ctx.stop.is_cancelled() {
            thread::sleep(TICK);
        }
    }
}

/// The outer error is the log's, and the inner one a job's.
fn session(ctx: &StageContext, name: &str, jobs: &mut [impl Job]) -> Result<Result<()>> {
    let stage = ctx.log.open_stage(name)?;
    let mut inbox = Inbox::open(ctx.log.clone(), &ctx.topics, &stage.positions())?;
    let (stage, halt) = (Arc::new(Mutex::new(Ok(stage))), ctx.stop.child_token());
    let mut outbox = Outbox::new(ctx, name, &stage, &halt);
    let workers: Vec<_> = jobs.iter_mut().map(Worker::new).collect();
    let mut take_commands = |wait| {
        for command in inbox.poll(wait)? {
            workers.iter().for_each(|worker| worker.offer(&command.id, &command.action, &mut outbox));
        }
        inbox.save(&mut outbox.pending);
        let any = !outbox.pending.state.is_empty();
        outbox.commit()?;
        workers.iter().for_each(|worker| _ = worker.commanded.fetch_or(any, Ordering::SeqCst));
        Ok::<_, Error>(())
    };
    take_commands(Duration::ZERO)?;
    ctx.board.healed(name);
    let (listened, results) = thread::scope(|scope| {
        let spawn = |worker| {
            let outbox = Outbox::new(ctx, name, &stage, &halt);
            scope.spawn(move || Worker::work(worker, ctx, outbox))
        };
        let threads: Vec<_> = workers.iter().map(spawn).collect();
        let mut listened = Ok(());
        while !threads.iter().all(ScopedJoinHandle::is_finished) && !halt.is_cancelled() && !is_ending(ctx) {
            listened = take_commands(TICK).inspect_err(|_| halt.cancel());
        }
        (listened, threads.into_iter().map(joined).collect::<Vec<_>>())
    });
    stage.lock().as_ref().map_err(Error::clone)?;
    listened.map(|()| results.into_iter().collect())
}

fn is_ending(ctx: &StageContext) -> bool {
    ctx.once || ctx.drain.is_cancelled()
}

/// A panic is a fault in Spoke, and goes on to the caller.
pub fn joined<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// One job, as its thread and the stage's thread share it.
struct Worker<'a, J> {
    stream: String,
    subject: String,
    job: Mutex<&'a mut J>,
    /// There may be stored commands for it.
    commanded: AtomicBool,
}

impl<'a, J: Job> Worker<'a, J> {
    fn new(job: &'a mut J) -> Self {
        let (stream, subject) = (job.stream().to_owned(), job.subject().to_owned());
        Self { stream, subject, job: Mutex::new(job), commanded: AtomicBool::new(true) }
    }

    /// Stores a command if it is for this job, as whether it is a resync.
    fn offer(&self, id: &str, action: &Action, outbox: &mut Outbox) {
        let resync = match action {
            Action::ResyncStream { stream } if *stream == self.stream || stream == "*" => true,
            Action::Trigger { model } if self.subject.strip_prefix("models.") == Some(model) => false,
            Action::RetryRejects { source: Some(source) } if *source == self.subject => false,
            _ => return,
        };
        outbox.put(self.command_key(id.as_bytes()), &resync);
    }

    fn command_key(&self, id: &[u8]) -> Vec<u8> {
        [&Tag::Command.key(&[&self.stream]), id].concat()
    }

    fn work(&self, ctx: &StageContext, mut outbox: Outbox) -> Result<()> {
        let result = self.work_until_done(ctx, &mut outbox);
        // In a single run the other jobs finish first. In a service they never would.
        if result.is_err() && !ctx.once {
            outbox.halt.cancel();
        }
        result
    }

    fn work_until_done(&self, ctx: &StageContext, outbox: &mut Outbox) -> Result<()> {
        let mut job = self.job.lock();
        job.restore(outbox)?;
        let (mut retry_at, mut retry_pause) = (Instant::now(), FIRST_RETRY);
        while !outbox.halt.is_cancelled() {
            let last_turn = is_ending(ctx);
            let commands = match self.commanded.swap(false, Ordering::SeqCst) {
                true => outbox.entries(&self.command_key(b""))?,
                false => Default::default(),
            };
            let due = job.due();
            if !commands.is_empty() || due == Due::Now && Instant::now() >= retry_at {
                let resync = commands.values().any(|value| stored::from_bytes(value) != Ok(false));
                let result = tracing::info_span!("read", stream = self.stream).in_scope(|| job.run(outbox, resync));
                // Entries and state go into the outbox together, so what a run did before it ended is worth keeping.
                outbox.commit()?;
                if outbox.halt.is_cancelled() {
                    break;
                }
                self.report(ctx, outbox, commands.into_keys().collect(), &result)?;
                match result {
                    Ok(()) => retry_pause = FIRST_RETRY,
                    Err(error) if ctx.once || job.is_fatal(&error) => return Err(error),
                    Err(_) => {
                        (retry_at, retry_pause) = (Instant::now() + retry_pause, (retry_pause * 2).min(LAST_RETRY));
                        job.restore(outbox)?;
                    }
                }
            } else if due == Due::Never {
                break;
            } else if !last_turn {
                thread::sleep(TICK);
            }
            if last_turn {
                break;
            }
        }
        Ok(())
    }

    fn report(&self, ctx: &StageContext, outbox: &mut Outbox, commands: Vec<Vec<u8>>, run: &Result<()>) -> Result<()> {
        commands.iter().for_each(|id| outbox.delete(self.command_key(id)));
        outbox.commit()?;
        match run {
            Ok(()) => ctx.board.healed(&self.subject),
            Err(error) => ctx.board.problem(&self.subject, error),
        }
        ctx.board.update(|status| {
            if run.is_err() {
                status.source(&self.stream).phase = Phase::Failing;
            }
            commands.iter().for_each(|id| status.finish_command(&String::from_utf8_lossy(id), run.clone().err()));
        });
        Ok(())
    }
}
