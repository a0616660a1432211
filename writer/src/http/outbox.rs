//! What an HTTP target remembers, in a stage of the log: how far it has read, what it has delivered beyond that, and
//! the parcels that were refused. Replies and rejects go to the processor in the same commits.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use spoke_log::{Commit, Positions, Stage, StageContext, prefix_end};
use spoke_proto::raw::{Entry, Origin, RawCommit};
use spoke_proto::reject::{self, Reject};
use spoke_proto::schema::{SOURCE_ID, SOURCE_STREAM, columns};
use spoke_proto::{ColumnType, Result, Row, Schema, StreamKind, Value, stored};

use super::Target;
use super::courier::Reply;
use super::parcel::Parcel;
use crate::retry;

const SOURCES: &[u8] = b"sources";
const DELIVERED: &[u8] = b"delivered/";
const REFUSED: &[u8] = b"refused/";

/// What the target was following when it last ran.
#[derive(Default, Serialize, Deserialize)]
pub struct Sources {
    pub patterns: Vec<String>,
    /// Each stream's topic id, since positions mean nothing in a topic that was made again.
    pub topics: BTreeMap<String, String>,
}

pub fn replies_layout(stream: String) -> Schema {
    use ColumnType::{Integer, Text};
    let table = [("stream", Text), ("key", Text), ("status", Integer), ("reply_id", Text), ("reply", Text)];
    let source = [(SOURCE_STREAM, Text), (SOURCE_ID, Text)];
    Schema::new(stream, StreamKind::Replies, columns(table.into_iter().chain(source)), &[0, 1])
}

pub struct Outbox<'a> {
    ctx: &'a StageContext,
    target: &'a Target,
    stage: Box<dyn Stage>,
    replies: Schema,
    pub commit: Commit,
    raw: RawCommit,
}

impl<'a> Outbox<'a> {
    pub fn open(ctx: &'a StageContext, target: &'a Target) -> Result<Self> {
        let name = format!("target.{}", target.name);
        let stage = ctx.log.open_stage(&name)?;
        let (replies, raw) = (super::replies_layout(&target.name), RawCommit::new(name));
        let mut outbox = Self { ctx, target, stage, replies, commit: Commit::default(), raw };
        if outbox.stage.get(SOURCES)?.is_none() {
            outbox.declare();
        }
        Ok(outbox)
    }

    /// Queries over the replies can start before there are any.
    fn declare(&mut self) {
        self.raw.push(&Entry::Layout(reject::layout()));
        self.raw.push(&Entry::Layout(self.replies.clone()));
        self.raw.push(&Entry::Loaded { stream: self.replies.stream.clone() });
    }

    fn tell(&mut self, entry: &Entry) {
        if self.raw.is_empty() {
            self.declare();
        }
        self.raw.push(entry);
    }

    pub fn positions(&self) -> Positions {
        self.stage.positions()
    }

    pub fn sources(&self) -> Result<Sources> {
        self.stage.get(SOURCES)?.map_or_else(|| Ok(Sources::default()), |bytes| stored::from_bytes(&bytes))
    }

    pub fn keep_sources(&mut self, sources: &Sources) {
        self.commit.put(SOURCES, stored::to_bytes(sources));
    }

    /// Whether an earlier run delivered this change but stopped before the end of its batch.
    pub fn was_delivered(&self, version: i64) -> Result<bool> {
        Ok(self.stage.get(&delivered_key(version))?.is_some())
    }

    pub fn mark_delivered(&mut self, version: i64) {
        self.commit.put(delivered_key(version), stored::to_bytes(&()));
    }

    /// The stored positions are about to pass this change.
    pub fn forget_delivered(&mut self, version: i64) -> Result<()> {
        if self.was_delivered(version)? {
            self.commit.delete(delivered_key(version));
        } else {
            self.commit.state.remove(&delivered_key(version));
        }
        Ok(())
    }

    /// Up to `limit` refused parcels, after the one with this subject.
    pub fn refused(&self, after: &str, limit: usize) -> Result<Vec<Parcel>> {
        let mut parcels = Vec::new();
        self.stage.scan(&[REFUSED, after.as_bytes(), &[0]].concat(), &prefix_end(REFUSED), &mut |_, value| {
            parcels.push(stored::from_bytes(value)?);
            Ok(if parcels.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        Ok(parcels)
    }

    pub fn record(&mut self, parcel: &Parcel, reply: Reply) -> Result<()> {
        let refused_key = [REFUSED, parcel.subject().as_bytes()].concat();
        if reply.refused {
            self.commit.put(refused_key, stored::to_bytes(parcel));
            self.reject(Reject {
                key: parcel.subject(),
                code: format!("http_{}", reply.status),
                reason: format!("the endpoint answered {}", reply.status),
                value: Some(reply.body),
                record: parcel.record.clone(),
                ..Reject::default()
            });
            return Ok(());
        }
        if self.commit.get(&*self.stage, &refused_key)?.is_some() {
            self.commit.delete(refused_key);
            self.tell(&Reject::cleared(&retry::subject(&self.target.name), &parcel.subject()));
        }
        let (stream, row) = (self.replies.stream.clone(), self.reply_row(parcel, reply));
        self.tell(&match parcel.is_delete() {
            true => Entry::Remove { stream, key: self.replies.key_of(&row) },
            false => Entry::Put { stream, row, origin: Origin::Change },
        });
        self.ctx.board.update(|status| status.target(&self.target.name).written += 1);
        Ok(())
    }

    pub fn reject(&mut self, reject: Reject) {
        self.tell(&Reject { source: retry::subject(&self.target.name), ..reject }.into_entry());
        self.ctx.board.update(|status| status.target(&self.target.name).rejected += 1);
    }

    fn reply_row(&self, parcel: &Parcel, reply: Reply) -> Row {
        let id = text_at(&reply.body, &self.target.settings.http.reply_id);
        let (source_stream, source_id) = parcel.record.clone().unzip();
        let values = [
            Some(parcel.stream.as_str().into()),
            Some(parcel.key.as_str().into()),
            Some(Value::Integer(reply.status.into())),
            id.map(Value::from),
            Some(reply.body.into()),
            source_stream.map(Value::from),
            source_id.map(Value::from),
        ];
        (Schema::FIRST_COLUMN..).zip(values).filter_map(|(at, value)| Some((at, value?))).collect()
    }

    pub fn flush(&mut self) -> Result<()> {
        self.commit.send_raw(&self.ctx.topics, &mut self.raw);
        if !self.commit.is_empty() {
            self.stage.commit(std::mem::take(&mut self.commit))?;
        }
        Ok(())
    }
}

fn delivered_key(version: i64) -> Vec<u8> {
    [DELIVERED, &version.to_be_bytes()].concat()
}

/// What a JSON Pointer points at. A number keeps its digits, which `serde_json::Value` would round to a float's.
fn text_at(json: &str, pointer: &str) -> Option<String> {
    let mut found: &RawValue = serde_json::from_str(json).ok()?;
    for step in pointer.split('/').skip(1) {
        found = match serde_json::from_str::<BTreeMap<String, &RawValue>>(found.get()) {
            Ok(mut members) => members.remove(&step.replace("~1", "/").replace("~0", "~"))?,
            Err(_) => *serde_json::from_str::<Vec<&RawValue>>(found.get()).ok()?.get(step.parse::<usize>().ok()?)?,
        };
    }
    serde_json::from_str(found.get()).unwrap_or_else(|_| Some(found.get().to_owned()))
}

#[cfg(test)]
mod tests {
    use super::text_at;

    #[test]
    fn an_id_is_kept_as_it_was_written() {
        let reply = r#"{"id": 12345678901234567890123, "a/b": [{"id": "x\"y"}], "none": null}"#;
        assert_eq!(text_at(reply, "/id").unwrap(), "12345678901234567890123");
        assert_eq!(text_at(reply, "/a~1b/0/id").unwrap(), "x\"y");
        assert_eq!(text_at("17\n", "").unwrap(), "17");
        assert_eq!([text_at(reply, "/none"), text_at(reply, "/id/0"), text_at("Created", "/id")], [None, None, None]);
    }
}
