//! The commands that concern objects, links and history: read a stream again, or some records.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use spoke_hubspot::Purpose;
use spoke_log::{Commit, Inbox};
use spoke_proto::command::{Action, Command};
use spoke_proto::{Context, ErrorKind, Result};

use crate::crew::Crew;
use crate::object::Reading;
use crate::services::Services;
use crate::state::Ledger;
use crate::state::records::{Shelf, subject};

pub struct Commands {
    services: Arc<Services>,
    inbox: Arc<Mutex<Inbox>>,
    /// Read, and not yet carried out. The position is stored only when there are none.
    pending: Arc<Mutex<VecDeque<Command>>>,
    /// Resyncs under way: the command's id and its stream.
    resyncs: Vec<(String, String)>,
}

impl Commands {
    pub async fn open(services: Arc<Services>) -> Result<Self> {
        let (ctx, positions) = (services.ctx.clone(), services.store.with(|ledger| Ok(ledger.positions())).await?);
        let inbox = blocking(move || Inbox::open(ctx.log, &ctx.topics, &positions)).await?;
        Ok(Self { services, inbox: Arc::new(Mutex::new(inbox)), pending: Arc::default(), resyncs: Vec::new() })
    }

    /// Carries out the commands that have come. It may be dropped at any point and called again.
    pub async fn obey(&mut self, crew: &Crew) -> Result<()> {
        let (inbox, pending) = (self.inbox.clone(), self.pending.clone());
        blocking(move || {
            let mut inbox = inbox.lock();
            let commands = inbox.poll(Duration::ZERO)?;
            pending.lock().extend(commands);
            Ok(())
        })
        .await?;
        while let Some(command) = self.next() {
            self.carry_out(&command, crew).await?;
            self.pending.lock().pop_front();
        }
        let mut position = Commit::default();
        self.inbox.lock().save(&mut position);
        let advance = move |ledger: &mut Ledger| {
            ledger.advance(position.positions);
            Ok(())
        };
        self.services.store.with(advance).await?;
        self.report_resyncs(crew).await
    }

    fn next(&self) -> Option<Command> {
        self.pending.lock().front().cloned()
    }

    async fn carry_out(&mut self, command: &Command, crew: &Crew) -> Result<()> {
        match &command.action {
            Action::ResyncStream { stream } => {
                let mut any = false;
                for object in crew.objects.iter().filter(|object| means(stream, object.name())) {
                    object.resync().await?;
                    any = true;
                }
                for follower in crew.followers.iter().filter(|follower| means(stream, follower.name())) {
                    follower.resync().await?;
                    any = true;
                }
                self.resyncs.extend(any.then(|| (command.id.clone(), stream.clone())));
            }
            Action::Reread { stream, ids } => {
                let Some(object) = crew.objects.iter().find(|object| object.name() == stream) else { return Ok(()) };
                let ids: Vec<u64> = ids.iter().filter_map(|id| id.parse::<i64>().ok()?.try_into().ok()).collect();
                let reread = async {
                    object.prepare().await?;
                    object.fetch(&ids, Shelf::Live, Reading { purpose: Purpose::Sweep, resend: true }).await
                };
                let error = match reread.await {
                    Err(error) if error.is(ErrorKind::Transient) => return Err(error),
                    result => result.err(),
                };
                self.services.store.flush().await?;
                self.services.ctx.board.update(|status| status.finish_command(&command.id, error));
            }
            _ => {}
        }
        Ok(())
    }

    /// A resync has ended once each of its streams has been read again, or cannot be.
    pub async fn report_resyncs(&mut self, crew: &Crew) -> Result<()> {
        let board = &self.services.ctx.board;
        for (id, stream) in self.resyncs.clone() {
            let mut reloading = Vec::new();
            for object in crew.objects.iter().filter(|object| means(&stream, object.name())) {
                reloading.extend(object.is_reloading().await?.then(|| object.name()));
            }
            for follower in crew.followers.iter().filter(|follower| means(&stream, follower.name())) {
                reloading.extend(follower.is_reloading().await?.then(|| follower.name()));
            }
            let mut status = board.snapshot();
            reloading.retain(|name| status.sources.contains_key(*name));
            let problem = |name: &&str| status.problems.remove(&subject(name));
            if let Some(problems) = reloading.iter().map(problem).collect::<Option<Vec<_>>>() {
                self.services.store.flush().await?;
                board.update(|status| status.finish_command(&id, problems.into_iter().next()));
                self.resyncs.retain(|(other, _)| *other != id);
            }
        }
        Ok(())
    }
}

fn means(asked: &str, stream: &str) -> bool {
    asked == "*" || asked == stream
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.or_failed("the reader could not read its commands")?
}
