//! `spoke approve`, `spoke rejects --retry` and `spoke resync`.

use std::time::Duration;

use spoke_proto::command::Action;
use spoke_proto::{Error, Result};

use super::Worker;
use crate::sync::destination::Target;
use crate::sync::ledger::{Entry, Ledger, Queue, Table, subject};

impl Worker<'_> {
    pub(super) fn obey(&mut self) -> Result<()> {
        let name = &self.post.name;
        let mut outcomes = Vec::new();
        for command in self.inbox.poll(Duration::ZERO)? {
            let refusal = match &command.action {
                Action::Approve { sync } if sync == name => self.approve(),
                Action::ResendSync { sync, keys } if sync == name => self.resend(keys)?,
                Action::RetryRejects { source } if source.as_ref().is_none_or(|source| *source == subject(name)) => {
                    self.refresh_definitions()?;
                    self.ledger.retry(|_| true)?;
                    None
                }
                _ => continue,
            };
            self.due = true;
            outcomes.push((command.id, refusal));
        }
        self.inbox.save(&mut self.ledger.pending);
        self.ledger.commit()?;
        for (id, refusal) in outcomes {
            self.post.ctx.board.update(|status| status.finish_command(&id, refusal));
        }
        Ok(())
    }

    /// Releases what was last shown as held, and nothing that comes later.
    fn approve(&mut self) -> Option<Error> {
        let progress = &mut self.ledger.progress;
        let Some(held) = progress.held.take() else {
            return Some(Error::failed(format!("[{}] holds nothing", subject(&self.post.name))));
        };
        progress.changes_passed = progress.changes_passed.max(held);
        progress.removals_passed = progress.removals_passed.max(held);
        None
    }

    /// Has the rows' records read, and whatever differs written.
    fn resend(&mut self, keys: &[String]) -> Result<Option<Error>> {
        if matches!(self.to.target, Target::Events(_)) {
            let message = format!("[{}] sends events, and an event is never sent twice", subject(&self.post.name));
            return Ok(Some(Error::settings(message)));
        }
        let resend = |ledger: &mut Ledger, key: &str, mut entry: Entry| {
            if entry.left {
                return Ok(());
            }
            (entry.recheck, entry.linked, entry.restores) = (true, None, (0, 0));
            ledger.save(key, &mut entry)?;
            ledger.requeue(Queue::Changes, key)
        };
        if keys.is_empty() {
            self.ledger.each(Table::Entries, resend)?;
        }
        for key in keys {
            if let Some(entry) = self.ledger.book().entry(key)? {
                resend(&mut self.ledger, key, entry)?;
            }
        }
        Ok(None)
    }
}
