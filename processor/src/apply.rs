//! What each entry of the raw topic does to the streams.

use spoke_proto::raw::Entry;
use spoke_proto::reject::{self, Reject};
use spoke_proto::schema::object;
use spoke_proto::{Error, ErrorKind, MAX_ROW_BYTES, Reason, Result, Row, Schema, StreamKind, Value};

use crate::erase::erase;
use crate::store::{Store, keys};

/// A `Refused` error means that the entry makes no sense here, and that nothing of it was applied.
pub fn apply(store: &mut Store, entry: Entry) -> Result<()> {
    match entry {
        Entry::Layout(layout) if is_sound(&layout) => store.declare(layout),
        Entry::Layout(_) => Err(Error::new(ErrorKind::Refused, "a layout is malformed")),
        Entry::Loading { stream } => begin_load(store, &stream, |schema| !schema.append_only),
        Entry::Rekeying { stream } => begin_load(store, &stream, |_| true),
        Entry::Loaded { stream } => {
            let progress = store.progress(&stream)?;
            if progress.reload.is_some() {
                progress.sweep_from.get_or_insert_default();
            }
            store.finish_load(&stream, None)
        }
        Entry::Put { stream, row, origin } => {
            let held = store.stream(&stream);
            let Some((schema, row)) = held.and_then(|held| Some((held.schema(), held.project(row)?))) else {
                return Err(Error::new(ErrorKind::Refused, format!("a row does not fit the layout of \"{stream}\"")));
            };
            if row.size() > MAX_ROW_BYTES {
                let reject = oversized(schema, &row);
                return set_aside(store, reject);
            }
            store.put(&stream, row, origin)
        }
        Entry::Merge { stream, survivor, losers } => merge(store, &stream, survivor, losers),
        Entry::Remove { stream, key } => store.remove(&stream, &key, None),
        Entry::Erase { stream, id } => erase(store, stream, id),
        Entry::Lag { stream, lag } => store.note_lag(&stream, lag),
        Entry::Clock { now_ms } => {
            store.clocks.hubspot_ms = now_ms;
            Ok(())
        }
    }
}

/// `replaces` says whether the rows that do not come again are to go.
fn begin_load(store: &mut Store, stream: &str, replaces: fn(&Schema) -> bool) -> Result<()> {
    // Each load has its own mark, so that one left by a load that never ended counts for nothing.
    store.clocks.version += 1;
    let mark = store.clocks.version;
    let sweeps = store.stream(stream).is_some_and(|held| held.progress.rows > 0 && replaces(held.schema()));
    let progress = store.progress(stream)?;
    (progress.reload, progress.sweep_from) = (sweeps.then_some(mark), None);
    Ok(())
}

/// Adds a row to `rejects`.
pub fn set_aside(store: &mut Store, reject: Reject) -> Result<()> {
    store.declare(reject::layout())?;
    store.finish_load(reject::STREAM, None)?;
    apply(store, reject.into_entry())
}

fn oversized(schema: &Schema, row: &Row) -> Reject {
    let key = schema.key_of(row);
    let key = key[..key.floor_char_boundary(1024)].to_owned();
    Reject {
        source: format!("processor.{}", schema.stream),
        code: "too_large".into(),
        reason: format!("the row is larger than {} MB", MAX_ROW_BYTES >> 20),
        record: (schema.kind == StreamKind::Object).then(|| (schema.stream.clone(), key.clone())),
        key,
        ..Reject::default()
    }
}

/// Whether the rest of the processor may rely on the layout's name, key and own columns.
fn is_sound(layout: &Schema) -> bool {
    let own = match layout.kind {
        StreamKind::Object => Schema::object("", []),
        kind => Schema::new("", kind, [], &[]),
    };
    let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    !matches!(layout.stream.as_str(), "" | "raw")
        && layout.stream.chars().all(is_name)
        && layout.columns.starts_with(&own.columns)
        && layout.key.iter().all(|&at| at < layout.columns.len())
}

/// Points the losers, and all that was merged into them before, at the end of the survivor's chain.
fn merge(store: &mut Store, stream: &str, survivor: String, mut losers: Vec<String>) -> Result<()> {
    if store.stream(stream).is_none_or(|held| held.schema().kind != StreamKind::Object) {
        return Err(Error::new(ErrorKind::Refused, format!("\"{stream}\" is not an object, so it has no merges")));
    }
    // Chains are kept flat, so their end is never more than one step away.
    let onward = store.row(stream, &survivor)?.and_then(|row| row.text(object::MERGED_INTO).map(str::to_owned));
    let end = onward.unwrap_or(survivor);
    while let Some(loser) = losers.pop() {
        if loser == end {
            continue;
        }
        losers.extend(take_merged_into(store, stream, &loser)?);
        match store.row(stream, &loser)? {
            Some(before) => {
                let mut after = before.clone();
                // Only a live record can be merged, so an archived one was restored between two polls.
                after.set(object::ARCHIVED, Value::Bool(false));
                after.take(object::ARCHIVED_AT);
                after.set(object::MERGED, Value::Bool(true));
                after.set(object::MERGED_INTO, end.as_str());
                store.update(stream, &loser, before, after, Reason::Merged)?;
            }
            // It was merged before the load, yet rows of other streams may carry its id.
            None => store.pending.write(keys::merged(stream, &end, &loser), &loser),
        }
    }
    Ok(())
}

pub fn take_merged_into(store: &mut Store, stream: &str, id: &str) -> Result<Vec<String>> {
    let found = store.pending.read_under(&keys::merged(stream, id, ""), usize::MAX)?;
    let (index_keys, losers): (Vec<_>, _) = found.into_iter().unzip();
    index_keys.into_iter().for_each(|key| store.pending.delete(key));
    Ok(losers)
}
