//! Looking at a target without changing it: `check`, `--dry-run` and `verify`.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use spoke_log::{Positions, StageContext, read};
use spoke_proto::codec::Codec;
use spoke_proto::status::Phase;
use spoke_proto::{Column, Error, ErrorKind, Result, Row, Schema, Value};
use spoke_warehouse::RowSink;

use super::Target;
use super::books::{Claim, Notes, Progress};
use super::fit::restore;
use super::plan::{Role, Table};
use super::store::{Access, Lock, Relation, Store, transaction};
use super::stream::{find_claim, may_have};
use crate::follow::Follower;
use crate::retry::Health;
use crate::{TargetCheck, TargetSettings};

/// The stream's claim and its table, if that exists. An error if its names are someone else's.
fn locate(
    store: &mut dyn Store,
    pipeline: &str,
    target: &Target,
    schema: &Schema,
) -> Result<(Claim, Option<Relation>)> {
    transaction(store, Lock::Shared, |store| {
        let claims: Vec<Claim> = Notes::read_claims(store)?.all()?;
        let claim = find_claim(&claims, pipeline, target, schema, store.dialect());
        if let Some(history) = &claim.history {
            may_have(store, &claims, &claim, (target, schema), (history, Role::History), false)?;
        }
        let table = may_have(store, &claims, &claim, (target, schema), (&claim.current, Role::Current), false)?;
        Ok((claim, table))
    })
}

pub(crate) fn check(pipeline: &str, target: &Target, streams: &[Schema]) -> Result<TargetCheck> {
    let mut store = target.open(Access::Read)?;
    let mut check = TargetCheck { address: target.endpoint.to_string(), server: store.probe()?, streams: Vec::new() };
    for schema in streams.iter().filter(|schema| target.settings.takes(schema)) {
        locate(&mut *store, pipeline, target, schema)?;
        check.streams.push(schema.stream.clone());
    }
    Ok(check)
}

/// Counts the rows that a real run would write.
pub fn dry_run(ctx: &StageContext, target: &Target, health: &mut Health) -> Result<Result<()>> {
    let mut store = target.open(Access::Read)?;
    store.probe()?;
    health.worked(ctx, &target.name);
    let (mut follower, mut streams, mut stored) = (Follower::new(ctx)?, Vec::new(), Positions::new());
    while !ctx.stop.is_cancelled() && !follower.drained()? {
        for codec in follower.streams()? {
            if target.settings.takes(codec.schema()) && !streams.contains(&codec.schema().stream) {
                stored.extend(stored_positions(ctx, &mut *store, target, codec.schema())?);
                streams.push(codec.schema().stream.clone());
            }
        }
        follower.follow(stored.clone())?;
        let batch = follower.next(store.dialect().batch_bytes, Duration::ZERO)?;
        let keys =
            batch.streams.iter().map(|stream| stream.changes.iter().map(|change| &change.key).collect::<HashSet<_>>());
        let rows = keys.map(|keys| keys.len() as u64).sum::<u64>();
        ctx.board.update(|status| status.target(&target.name).written += rows);
        stored.extend(batch.positions);
    }
    ctx.board.update(|status| {
        let status = status.target(&target.name);
        (status.phase, status.streams) = (Phase::Done, streams);
    });
    Ok(Ok(()))
}

/// Those that a real run would go on from.
fn stored_positions(ctx: &StageContext, store: &mut dyn Store, target: &Target, schema: &Schema) -> Result<Positions> {
    let (claim, table) = locate(store, ctx.topics.pipeline(), target, schema)?;
    let topic = ctx.topics.public(schema);
    let mut positions = read::starts(&*ctx.log, &[&topic.name])?;
    if table.is_none() || ctx.log.topic_id(&topic.name)?.as_ref() != Some(&claim.topic) {
        return Ok(positions);
    }
    let prefix = claim.progress_prefix();
    let notes = transaction(store, Lock::Shared, |store| Notes::read(store, &prefix))?;
    for extent in ctx.log.extents(&topic.name)? {
        let progress: Option<Progress> = notes.get(&format!("{prefix}{}", extent.partition.index))?;
        let holds = |progress: &Progress| progress.gap(&extent, topic.cleanup, spoke_proto::time::now_ms()).is_none();
        if let Some(progress) = progress.filter(|progress| progress.fill == claim.fill && holds(progress)) {
            positions.insert(extent.partition, progress.offset);
        }
    }
    Ok(positions)
}

/// Visits the rows that a table target holds for a stream, archived and merged ones too, in no order and in flat
/// memory. They fit the codec's schema, with `_overflow` and the target's own part of `_unparsed` put back. Compare
/// them with [`differing_columns`](super::differing_columns). Blocks.
///
/// The error is `Denied` if the target has no table of this pipeline's for the stream.
pub fn read_back(
    pipeline: &str,
    (name, settings): (&str, &TargetSettings),
    base_dir: &Path,
    codec: &Arc<Codec>,
    visit: impl FnMut(Row) -> Result<()>,
) -> Result<()> {
    let target = Target::new(name, settings, base_dir)?;
    let mut store = target.open(Access::Read)?;
    let (claim, Some(relation)) = locate(&mut *store, pipeline, &target, codec.schema())? else {
        let message = format!("target \"{name}\" has no table for \"{}\"", codec.schema().stream);
        return Err(Error::new(ErrorKind::Denied, message).hint("`spoke run` creates and fills it."));
    };
    let table = Table::new(&claim.current.base, Role::Current, codec.clone(), store.dialect(), &relation.columns);
    store.read(&target.endpoint, &table, &mut Restorer { table: &table, names: Vec::new(), visit })
}

struct Restorer<'a, F> {
    table: &'a Table,
    /// As the row source has them, one for each field.
    names: Vec<String>,
    visit: F,
}

impl<F: FnMut(Row) -> Result<()>> RowSink for Restorer<'_, F> {
    fn columns(&mut self, columns: &[Column]) -> Result<()> {
        self.names = columns.iter().map(|column| column.name.clone()).collect();
        Ok(())
    }

    /// An engine's type is often looser than the column's, so values are read again as that.
    fn row(&mut self, read: Row) -> Result<()> {
        let fields = self.table.fields();
        let misfits = read.unparsed().into_iter();
        let misfits =
            misfits.filter_map(|(name, text)| Some((self.names.iter().position(|known| *known == name)?, text.into())));
        let misfits: Vec<(usize, Value)> = misfits.collect();
        let values = read.into_iter().filter_map(|(at, value)| Some((at.checked_sub(Schema::FIRST_COLUMN)?, value)));
        let typed = values.chain(misfits).map(|(index, value)| match &fields[index] {
            field if field.ty == value.ty() => Ok((field.at, value)),
            field => Value::parse(field.ty, &value.to_string()).map(|value| (field.at, value)).ok_or((index, value)),
        });
        let (mut row, mut tampered) = (Row::new(), Vec::new());
        for value in typed {
            match value {
                Ok((at, value)) => row.set(at, value),
                Err((index, value)) => tampered.push((fields[index].name.clone(), value.to_string())),
            }
        }
        row.keep_unparsed(tampered);
        (self.visit)(restore(self.table, row)?)
    }
}
