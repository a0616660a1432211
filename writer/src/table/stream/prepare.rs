//! Bringing a stream's tables into line with its schema and with the log, whatever has happened to either.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use spoke_log::{Extent, Partition, Positions, StageContext, crash_point, read};
use spoke_proto::codec::Codec;
use spoke_proto::time::{DAY_MS, now_ms};
use spoke_proto::{Error, Result, StreamKind};

use super::{StreamTables, find_claim, is_witnessed, may_have};
use crate::table::Target;
use crate::table::books::{Claim, Gap, Made, Notes, Progress, Refill};
use crate::table::plan::{Role, Table};
use crate::table::store::Store;

/// Longer than the command topic keeps one.
const COMMANDS_KEPT_MS: i64 = 30 * DAY_MS;

/// A command to refill.
#[derive(Clone, Debug)]
pub struct Order {
    pub id: String,
    pub issued_ms: i64,
    /// Empty for all.
    pub streams: Vec<String>,
    /// Only where rows were refused.
    pub only_refused: bool,
}

impl Order {
    pub fn covers(&self, stream: &str) -> bool {
        self.streams.is_empty() || self.streams.iter().any(|name| name.eq_ignore_ascii_case(stream))
    }
}

/// What a stream's tables are held against.
pub struct Survey<'a> {
    pub ctx: &'a StageContext,
    pub target: &'a Target,
    pub codec: &'a Arc<Codec>,
    pub orders: &'a [Order],
    /// This writer's partitions. `None` is all of them.
    pub assigned: Option<&'a BTreeSet<Partition>>,
    /// Columns that a batch is about to set.
    pub with_data: &'a BTreeSet<usize>,
}

/// A table as it was found.
struct Found {
    table: Table,
    exists: bool,
    /// It exists, with every column that Spoke gave it.
    is_whole: bool,
}

impl Survey<'_> {
    /// Call it under the exclusive lock. Harmless to repeat, and to cut short where there are no transactions: the
    /// claim is saved first, with any refill that it needs.
    pub fn prepare(&self, store: &mut dyn Store, before: Option<StreamTables>) -> Result<StreamTables> {
        let (schema, topics) = (self.codec.schema(), &self.ctx.topics);
        let topic = topics.prefixed(&schema.stream);
        if !Notes::is_installed(store)? {
            store.install()?;
        }
        let mut claim_notes = Notes::read_claims(store)?;
        let claims: Vec<Claim> = claim_notes.all()?;
        let mut claim = find_claim(&claims, topics.pipeline(), self.target, schema, store.dialect());
        let notes = Notes::read(store, &claim.progress_prefix())?;
        let resync = self.take_orders(&mut claim, &notes.all()?);
        let current = self.find(store, &claims, &claim, (&claim.current, Role::Current), resync)?;
        let history =
            claim.history.as_ref().map(|made| self.find(store, &claims, &claim, (made, Role::History), resync));
        let keeps_history = self.target.settings.history && !schema.append_only;
        let history = history.transpose()?.filter(|history| history.exists || keeps_history);

        // After the notes, so that no position in them is later than these ends.
        let extents = self.ctx.log.extents(&topic)?;
        let id = |topic: &str| self.ctx.log.topic_id(topic).map(Option::unwrap_or_default);
        let ids = (id(&topics.catalog().name)?, id(&topic)?);
        let stored = self.stored_progress(&claim, &notes, &extents)?;
        let history_is_whole = !keeps_history || (claim.keeps_history && history.as_ref().is_some_and(|h| h.is_whole));
        let cause = match () {
            () if claim.fill == 0 && !current.exists => None,
            () if resync => Some("a command asked for it"),
            () if !current.exists => Some("its table is gone"),
            () if claim.topic != ids.1 && claim.log != ids.0 => return Err(self.another_log(&current.table)),
            () if claim.topic != ids.1 => Some("its topic was made anew"),
            () if !current.is_whole => Some("a column is gone"),
            () if !history_is_whole => Some("its history table is new or incomplete"),
            // The log is only ever replaced while its readers are stopped or cut off.
            () if before.is_none() && self.was_rewound(&stored)? => Some("the log was put back to an earlier day"),
            () => self.gap(store, &current.table, &stored)?,
        };
        if let Some(cause) = cause {
            tracing::warn!(to = self.target.name, stream = schema.stream, "refilling from the log, because {cause}");
        }
        if cause.is_some() || claim.fill == 0 {
            claim.begin_refill(if cause.is_some() { Refill::First } else { Refill::None }, now_ms());
        }
        if current.exists && claim.topic != ids.1 {
            claim.awaits_topic = claim.log == ids.0 && !schema.append_only;
        } else if resync {
            claim.awaits_topic = false;
        }
        claim.awaits_topic &= self.codec.entry().refilled_topic.as_ref() != Some(&ids.1);
        ((claim.log, claim.topic), claim.keeps_history) = (ids, keeps_history);
        claim_notes.save(store, [(claim.note(), &claim)])?;
        crash_point("writer.after_claim_before_create");

        let current = self.build(store, current, &mut claim.current)?;
        let history =
            history.zip(claim.history.as_mut()).map(|(found, made)| self.build(store, found, made)).transpose()?;
        let goal = before.filter(|before| before.claim.fill == claim.fill).and_then(|before| before.goal);
        let mut tables = StreamTables {
            codec: self.codec.clone(),
            topic,
            claim,
            current,
            history,
            notes,
            progress: BTreeMap::new(),
            goal,
        };
        self.take_up(store, &mut tables, &extents)?;
        if self.finish_refill(store, &mut tables, &extents)? {
            self.take_up(store, &mut tables, &extents)?;
        }
        claim_notes.save(store, [(tables.claim.note(), &tables.claim)])?;
        Ok(tables)
    }

    /// Records the orders that are new to the claim, and says whether any of them calls for a refill.
    fn take_orders(&self, claim: &mut Claim, progress: &[Progress]) -> bool {
        claim.commands.retain(|_, issued_ms| now_ms() - *issued_ms < COMMANDS_KEPT_MS);
        let mut resync = false;
        for order in self.orders.iter().filter(|order| order.covers(&self.codec.schema().stream)) {
            let is_new = claim.commands.insert(order.id.clone(), order.issued_ms).is_none();
            resync |= is_new && (!order.only_refused || progress.iter().any(Progress::has_refused));
        }
        resync
    }

    fn find(
        &self,
        store: &mut dyn Store,
        claims: &[Claim],
        claim: &Claim,
        made: (&Made, Role),
        adopt: bool,
    ) -> Result<Found> {
        let relation = may_have(store, claims, claim, (self.target, self.codec.schema()), made, adopt)?;
        let columns = relation.as_ref().map_or(&[][..], |relation| &relation.columns);
        let table = Table::new(&made.0.base, made.1, self.codec.clone(), store.dialect(), columns);
        // Another writer may already have added columns that this one has not heard of.
        let is_behind = self.codec.schema().columns.len() < made.0.width;
        let is_whole = relation.is_some() && (is_behind || table.fields().len() >= made.0.columns);
        Ok(Found { is_whole, table, exists: relation.is_some() })
    }

    fn another_log(&self, table: &Table) -> Error {
        Error::failed(format!("\"{}\" was filled from another log", table.name))
            .detail("the state folder or the topics were deleted, the pipeline has moved, or another one has its name")
            .hint(format!(
                "Run `spoke resync {}` to refill it from this log, which deletes the rows that this log lacks. \
                 If another pipeline writes there, give this target another `prefix` or `schema`.",
                self.target.name
            ))
    }

    fn is_assigned(&self, extent: &Extent) -> bool {
        self.assigned.is_none_or(|assigned| assigned.contains(&extent.partition))
    }

    /// Of this writer's partitions, those that the claim's fill has begun.
    fn stored_progress<'e>(
        &self,
        claim: &Claim,
        notes: &Notes,
        extents: &'e [Extent],
    ) -> Result<Vec<(&'e Extent, Progress)>> {
        let mut stored = Vec::new();
        for extent in extents.iter().filter(|extent| self.is_assigned(extent)) {
            let progress = progress_of(claim, notes, extent)?;
            stored.extend((progress.fill == claim.fill).then_some((extent, progress)));
        }
        Ok(stored)
    }

    /// Why going on from the stored positions would leave the table wrong, if it would.
    fn gap(
        &self,
        store: &mut dyn Store,
        table: &Table,
        stored: &[(&Extent, Progress)],
    ) -> Result<Option<&'static str>> {
        let schema = self.codec.schema();
        let cleanup = self.ctx.topics.public(schema).cleanup;
        Ok(match stored.iter().find_map(|(extent, progress)| progress.gap(extent, cleanup, now_ms())) {
            Some(Gap::Expired) if schema.append_only => {
                return Err(Error::failed("rows expired from the log before they were written").hint(format!(
                    "Run `spoke resync {}` to go on without them, from the oldest row that the log holds.",
                    self.target.name
                )));
            }
            Some(Gap::Expired) => Some("the log no longer holds its position"),
            Some(Gap::Ahead) => Some("it is ahead of the log"),
            Some(Gap::Tombstones) => Some("it is further behind than the log remembers deletions"),
            None if !is_witnessed(store, table, stored.iter().map(|(_, progress)| progress))? => {
                Some("its table lacks rows that were written")
            }
            None => None,
        })
    }

    /// Whether the log has lost messages that were written, and has given their offsets to others.
    fn was_rewound(&self, stored: &[(&Extent, Progress)]) -> Result<bool> {
        let landmarks = stored.iter().filter_map(|(extent, progress)| {
            let landmark = progress.landmark.filter(|(offset, _)| (extent.start..extent.end).contains(offset))?;
            Some((extent.partition.clone(), landmark))
        });
        let landmarks = BTreeMap::from_iter(landmarks);
        let offsets = landmarks.iter().map(|(partition, (offset, _))| (partition.clone(), *offset)).collect();
        let found = read::at(&*self.ctx.log, &offsets)?;
        Ok(found.iter().any(|message| message.timestamp_ms != landmarks[&message.partition].1))
    }

    /// Creates or widens a table and its views.
    fn build(&self, store: &mut dyn Store, found: Found, made: &mut Made) -> Result<Table> {
        let Found { mut table, exists, is_whole } = found;
        let added = table.widen(self.with_data);
        if !exists {
            store.create(&table)?;
        } else if !added.is_empty() {
            store.add_columns(&table, &Vec::from_iter(added.iter().map(|&at| table.field(at))))?;
        }
        if table.schema().columns.len() >= made.width || !exists {
            (made.width, made.columns) = (table.schema().columns.len(), table.fields().len());
        }
        for view in &table.views {
            let shown = store.describe(&view.name)?.map(|relation| BTreeSet::from_iter(relation.columns));
            if !is_whole || shown.is_none_or(|shown| table.shown().any(|field| !shown.contains(&field.name))) {
                store.define_view(&table, view)?;
            }
        }
        Ok(table)
    }

    /// Takes up this writer's partitions where the claim's fill has got to.
    fn take_up(&self, store: &mut dyn Store, tables: &mut StreamTables, extents: &[Extent]) -> Result<()> {
        let is_all_there = self.codec.entry().loaded && !tables.claim.awaits_topic && !extents.is_empty();
        if tables.is_refilling() && is_all_there {
            let ends = || extents.iter().map(|extent| (extent.partition.clone(), extent.end)).collect::<Positions>();
            tables.goal.get_or_insert_with(ends);
        }
        for extent in extents.iter().filter(|extent| self.is_assigned(extent)) {
            let mut progress = progress_of(&tables.claim, &tables.notes, extent)?;
            if progress.fill != tables.claim.fill {
                progress = progress.restarted(tables.claim.fill, extent.start, now_ms());
            }
            if progress.offset >= extent.end && now_ms() - progress.as_of_ms > DAY_MS / 2 {
                progress.as_of_ms = now_ms();
            }
            progress.filled |=
                tables.goal.as_ref().is_some_and(|goal| Some(&progress.offset) >= goal.get(&extent.partition));
            tables.progress.insert(extent.partition.index, progress);
        }
        tables.save_progress(store)
    }

    /// Sweeps, once every writer has read its share. Returns whether a second pass has begun.
    fn finish_refill(&self, store: &mut dyn Store, tables: &mut StreamTables, extents: &[Extent]) -> Result<bool> {
        let (claim, schema) = (&mut tables.claim, self.codec.schema());
        let progress =
            extents.iter().map(|extent| progress_of(claim, &tables.notes, extent)).collect::<Result<Vec<_>>>()?;
        let is_read = progress.iter().all(|progress| progress.fill == claim.fill && progress.filled);
        if claim.refill == Refill::None || extents.is_empty() || !is_read {
            return Ok(false);
        }
        // An append-only table rightly holds rows that have expired from the log.
        let swept = !schema.append_only && store.sweep(&tables.current, claim.fill)?;
        crash_point("writer.after_sweep");
        if claim.refill == Refill::First && swept {
            claim.begin_refill(Refill::Second, now_ms());
            return Ok(true);
        }
        if let Some(history) = tables.history.as_ref().filter(|_| schema.kind == StreamKind::Object) {
            store.sweep_history(history, &tables.current)?;
        }
        (claim.refill, tables.goal) = (Refill::None, None);
        tracing::info!(to = self.target.name, stream = schema.stream, "refilled");
        Ok(false)
    }
}

fn progress_of(claim: &Claim, notes: &Notes, extent: &Extent) -> Result<Progress> {
    Ok(notes.get(&format!("{}{}", claim.progress_prefix(), extent.partition.index))?.unwrap_or_default())
}
