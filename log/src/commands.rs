//! Commands, from the command line to the workers of a pipeline.

use std::sync::Arc;
use std::time::Duration;

use spoke_proto::command::{Action, Command};
use spoke_proto::{ErrorKind, Result, Topics, stored, time};

use crate::{Commit, Consumer, Log, Message, Positions, Record, read};

/// Returns the command's id, under which its outcome shows in a heartbeat.
pub fn send_command(log: &dyn Log, topics: &Topics, action: Action) -> Result<String> {
    let command = Command { id: uuid::Uuid::new_v4().to_string(), issued_ms: time::now_ms(), action };
    let topic = topics.commands();
    let record = Record::new(&*topic.name, command.id.clone(), Some(stored::to_json(&command)));
    log.ensure_topics(&[topic])?;
    log.append(&[record])?;
    Ok(command.id)
}

/// One worker's place in the command topic.
pub struct Inbox {
    log: Arc<dyn Log>,
    topic: [String; 1],
    consumer: Box<dyn Consumer>,
    /// What was waiting when it opened. The first poll reads that far, so a `run --once` misses none.
    backlog: Positions,
    saved: Positions,
}

impl Inbox {
    /// Goes on from the worker's stored positions. One that has none is new, and starts at the end.
    pub fn open(log: Arc<dyn Log>, topics: &Topics, stored: &Positions) -> Result<Self> {
        let topic = [topics.commands().name];
        log.ensure_topics(&[topics.commands()])?;
        let (mut from, mut saved, mut backlog) = (Positions::new(), Positions::new(), Positions::new());
        for extent in log.extents(&topic[0])? {
            let offset = stored.get(&extent.partition).copied();
            let held = |offset| if (extent.start..=extent.end).contains(&offset) { offset } else { extent.start };
            from.insert(extent.partition.clone(), offset.map_or(extent.end, held));
            saved.extend(offset.map(|offset| (extent.partition.clone(), offset)));
            backlog.insert(extent.partition, extent.end);
        }
        Ok(Self { consumer: log.consume(&from)?, log, topic, backlog, saved })
    }

    /// Every worker sees every command, and ignores those that are not for it.
    pub fn poll(&mut self, wait: Duration) -> Result<Vec<Command>> {
        match self.next_messages(wait) {
            Ok(messages) => Ok(messages.iter().filter_map(parse).collect()),
            Err(error) if error.is(ErrorKind::OutOfRange) => {
                self.backlog.clear();
                self.consumer = self.log.consume(&read::starts(&*self.log, &self.topic)?)?;
                Ok(Vec::new())
            }
            Err(error) => Err(error),
        }
    }

    fn next_messages(&mut self, wait: Duration) -> Result<Vec<Message>> {
        let mut messages = Vec::new();
        read::until(&mut *self.consumer, &self.backlog, |message| {
            messages.push(message);
            Ok(())
        })?;
        if messages.is_empty() { self.consumer.poll(wait) } else { Ok(messages) }
    }

    /// Past every command returned so far.
    pub fn positions(&self) -> Positions {
        self.consumer.positions()
    }

    /// Adds the position to a commit if it has moved, or has never been stored. Commit it with the commands' effects,
    /// and once at the start, so that a command sent while the worker is stopped waits for it.
    pub fn save(&mut self, commit: &mut Commit) {
        let positions = self.positions();
        if positions != self.saved {
            commit.positions.extend(positions.clone());
            self.saved = positions;
        }
    }
}

/// A command that this release cannot read must not stop a running pipeline.
fn parse(message: &Message) -> Option<Command> {
    let parsed = stored::from_json(message.value.as_deref()?);
    parsed.inspect_err(|error| tracing::warn!("ignored the command at {}: {}", message.place(), error.message)).ok()
}
