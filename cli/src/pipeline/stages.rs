//! Runs the stages side by side, passes `drain` down the line, and decides what one's end means for the others.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use spoke_log::{StageContext, read};
use spoke_proto::status::Heartbeat;
use spoke_proto::{Context, Error, ErrorKind, Result};
use tokio_util::sync::CancellationToken;

const TICK: Duration = Duration::from_millis(200);
/// How long the others get to finish their commits after one has failed.
const GRACE: Duration = Duration::from_secs(30);
/// A reply can feed a sync, whose rejects feed a target. More rounds than this are a loop.
const MOST_ROUNDS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Reader,
    Processor,
    Writer,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Reader, Self::Processor, Self::Writer];

    pub fn name(self) -> &'static str {
        match self {
            Self::Reader => "reader",
            Self::Processor => "processor",
            Self::Writer => "writer",
        }
    }

    pub fn is_run_by(self, process: &Heartbeat) -> bool {
        process.stages.iter().any(|stage| stage == self.name())
    }

    pub fn is_running(self, processes: &[Heartbeat]) -> bool {
        processes.iter().any(|process| !process.stopped && self.is_run_by(process))
    }
}

/// A part of a stage with a thread of its own, such as the writer's targets or its syncs.
#[derive(Clone)]
pub struct Worker {
    role: Role,
    run: Arc<dyn Fn(StageContext) -> Result<()> + Send + Sync>,
}

impl Worker {
    pub fn new(role: Role, run: impl Fn(StageContext) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { role, run: Arc::new(run) }
    }
}

pub struct Supervisor<'a> {
    pub ctx: &'a StageContext,
    /// The run ends when the reader has returned and the later stages have drained, and not only on `stop`.
    pub finite: bool,
    /// Called a few times a second.
    pub tick: &'a mut dyn FnMut(),
}

impl Supervisor<'_> {
    /// Returns every failure, the first first.
    pub fn run(mut self, mut workers: Vec<Worker>) -> Vec<Error> {
        let mut errors = Vec::new();
        let mut first = Role::Reader;
        for _ in 0..MOST_ROUNDS {
            match self.round(first, &mut workers, &mut errors) {
                Ok(Some(next)) => first = next,
                Ok(None) => return errors,
                Err(error) => {
                    self.ctx.stop.cancel();
                    errors.push(error);
                    return errors;
                }
            }
        }
        errors.push(
            Error::failed(format!("the stages still had work for each other after {MOST_ROUNDS} rounds"))
                .hint("Check that no HTTP target is sent its own replies. The next run goes on from here."),
        );
        errors
    }

    /// Runs the stages from `from` on and drops the workers that fail. Returns the first stage that a later one has
    /// given more to do.
    fn round(&mut self, from: Role, workers: &mut Vec<Worker>, errors: &mut Vec<Error>) -> Result<Option<Role>> {
        let (ctx, raw, commands) = (self.ctx, [self.ctx.topics.raw().name], [self.ctx.topics.commands().name]);
        let commands_before = read::ends(&*ctx.log, &commands)?;
        let drains = Role::ALL.map(|_| CancellationToken::new());
        if ctx.once {
            drains[Role::Reader as usize].cancel();
        }
        let (sender, ended) = mpsc::channel();
        let mut running: Vec<_> = workers.extract_if(.., |worker| worker.role >= from).map(Some).collect();
        for (at, worker) in running.iter().flatten().cloned().enumerate() {
            let (sender, ctx) =
                (sender.clone(), StageContext { drain: drains[worker.role as usize].clone(), ..ctx.clone() });
            let thread = std::thread::Builder::new().name(worker.role.name().to_owned());
            thread.spawn(move || sender.send((at, (worker.run)(ctx)))).or_failed("could not start a thread")?;
        }
        let (mut raw_at_drain, mut failed_at) = (None, None::<Instant>);
        loop {
            let first = running.iter().flatten().map(|worker| worker.role).min();
            if self.finite && first != Some(Role::Reader) && !ctx.stop.is_cancelled() {
                if raw_at_drain.is_none() {
                    raw_at_drain = Some(read::ends(&*ctx.log, &raw)?);
                }
                first.inspect(|role| drains[*role as usize].cancel());
            }
            (self.tick)();
            let done = first.is_none() && (self.finite || ctx.stop.is_cancelled());
            if done || failed_at.is_some_and(|at| at.elapsed() > GRACE) {
                break;
            }
            let Ok((at, outcome)) = ended.recv_timeout(TICK) else { continue };
            let Some(worker) = running[at].take() else { continue };
            match outcome {
                Ok(()) => workers.push(worker),
                // That is how a call reports that it was cut short.
                Err(error) if ctx.stop.is_cancelled() && error.is(ErrorKind::Transient) => {}
                Err(error) => {
                    // A worker that fails as it drains has committed what it could, and that is worth delivering.
                    if !drains[worker.role as usize].is_cancelled() || error.is(ErrorKind::Fenced) {
                        failed_at.get_or_insert_with(Instant::now);
                        ctx.stop.cancel();
                    }
                    errors.push(error);
                }
            }
        }
        let has = |role| workers.iter().any(|worker| worker.role == role);
        if ctx.stop.is_cancelled() || !has(Role::Processor) {
            Ok(None)
        } else if has(Role::Reader) && commands_before != read::ends(&*ctx.log, &commands)? {
            // After a gap the processor asks for records to be read again.
            Ok(Some(Role::Reader))
        } else {
            Ok((raw_at_drain != Some(read::ends(&*ctx.log, &raw)?)).then_some(Role::Processor))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use spoke_log::Record;

    use super::*;

    type Diary = Arc<Mutex<Vec<&'static str>>>;

    /// Works until it is drained or stopped, then writes its name down and does `last`.
    fn worker(role: Role, diary: &Diary, last: fn(&StageContext, usize) -> Result<()>) -> Worker {
        let diary = diary.clone();
        Worker::new(role, move |ctx| {
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            runtime.block_on(ctx.stop.run_until_cancelled(ctx.drain.cancelled()));
            let mut diary = diary.lock().unwrap();
            diary.push(role.name());
            last(&ctx, diary.len())
        })
    }

    fn supervise(once: bool, workers: Vec<Worker>) -> (Vec<String>, bool) {
        let dir = tempfile::tempdir().unwrap();
        let ctx = StageContext { once, ..StageContext::embedded(dir.path()).unwrap() };
        let errors = Supervisor { ctx: &ctx, finite: once, tick: &mut || {} }.run(workers);
        (errors.into_iter().map(|error| error.message).collect(), ctx.stop.is_cancelled())
    }

    #[test]
    fn what_the_writer_sends_back_is_drained_too() {
        let diary = Diary::default();
        let reject = |ctx: &StageContext, turn| match turn {
            3 => ctx.log.append(&[Record::new(ctx.topics.raw().name, [], Some(vec![1]))]),
            _ => Ok(()),
        };
        let workers = Role::ALL.map(|role| worker(role, &diary, reject));
        assert_eq!(supervise(true, workers.into()), (vec![], false));
        assert_eq!(*diary.lock().unwrap(), ["reader", "processor", "writer", "processor", "writer"]);
    }

    #[test]
    fn what_a_failed_reader_committed_is_still_delivered() {
        let diary = Diary::default();
        let fail_first = |_: &StageContext, turn| if turn == 1 { Err(Error::failed("no scope")) } else { Ok(()) };
        let workers = Role::ALL.map(|role| worker(role, &diary, fail_first));
        assert_eq!(supervise(true, workers.into()), (vec!["no scope".to_owned()], false));
        assert_eq!(*diary.lock().unwrap(), ["reader", "processor", "writer"]);
    }

    #[test]
    fn a_failure_stops_a_service_and_is_the_only_error() {
        let cut_short = worker(Role::Reader, &Diary::default(), |_, _| Err(Error::transient("stopping")));
        let broken = Worker::new(Role::Writer, |_| Err(Error::failed("not our table")));
        assert_eq!(supervise(false, vec![cut_short, broken]), (vec!["not our table".to_owned()], true));
    }
}
