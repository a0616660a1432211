//! Telling the processor of rows that a target has set aside.

use spoke_log::{Commit, StageContext};
use spoke_proto::raw::{Entry, RawCommit};
use spoke_proto::{Result, reject};

/// Few enough to make one raw message, whatever their size.
const BYTES_PER_MESSAGE: usize = 128 << 10;

/// Durable on return, and harmless to repeat.
///
/// It goes around the log's stages, since several writers share a target and must not fence each other. Without a
/// transaction, each message has to be a whole commit.
pub fn send(ctx: &StageContext, entries: impl IntoIterator<Item = Entry>) -> Result<()> {
    let (mut raw, mut commit) = (RawCommit::new("writer"), Commit::default());
    for entry in entries {
        if raw.is_empty() {
            raw.push(&Entry::Layout(reject::layout()));
        }
        raw.push(&entry);
        if raw.bytes() >= BYTES_PER_MESSAGE {
            commit.send_raw(&ctx.topics, &mut raw);
        }
    }
    commit.send_raw(&ctx.topics, &mut raw);
    if commit.is_empty() { Ok(()) } else { ctx.log.append(&commit.records) }
}
