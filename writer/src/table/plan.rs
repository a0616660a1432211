//! Which tables, views and columns a stream has in a target. No I/O.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use spoke_proto::codec::Codec;
use spoke_proto::schema::{UNPARSED, VERSION, link, object};
use spoke_proto::{ColumnType, Row, Schema, StreamKind, Value};

use super::names::column_names;
use super::store::Dialect;

/// The longest ending that [`relations`] adds to a name.
pub const ENDING_BYTES: usize = "_versions".len();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// One row for each key.
    Current,
    /// One row for each event.
    History,
}

/// The columns that a target adds. In a row they come after those of the schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Own {
    /// The message's key, for a stream that is not an object. Its key columns may be several, null, or others
    /// tomorrow.
    Key,
    /// The refill that last wrote the row. It also marks a table as Spoke's.
    Fill,
    Op,
    Reason,
    Changed,
    ChangedAt,
    Overflow,
}

impl Own {
    pub const ALL: [Self; 7] =
        [Self::Key, Self::Fill, Self::Op, Self::Reason, Self::Changed, Self::ChangedAt, Self::Overflow];

    pub fn name(self) -> &'static str {
        self.column().0
    }

    fn column(self) -> (&'static str, ColumnType) {
        match self {
            Self::Key => ("_key", ColumnType::Text),
            Self::Fill => ("_fill", ColumnType::Integer),
            Self::Op => ("_op", ColumnType::Text),
            Self::Reason => ("_reason", ColumnType::Text),
            Self::Changed => ("_changed", ColumnType::Json),
            Self::ChangedAt => ("_changed_at", ColumnType::Time),
            Self::Overflow => ("_overflow", ColumnType::Json),
        }
    }

    fn belongs(self, schema: &Schema, role: Role) -> bool {
        match self {
            Self::Key => schema.kind != StreamKind::Object,
            Self::Fill | Self::Overflow => true,
            Self::Op | Self::Reason | Self::Changed | Self::ChangedAt => role == Role::History,
        }
    }
}

/// A column in the target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    pub ty: ColumnType,
    /// Where a row has its value.
    pub at: usize,
    /// Every row sets it.
    pub required: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    pub name: String,
    /// Without archived and merged rows.
    pub live_only: bool,
}

/// The names of the table and views that stand for `base`.
pub fn relations(base: &str, kind: StreamKind, role: Role, dialect: &Dialect) -> (String, Vec<View>) {
    let name = |ending: &str| (dialect.spell)(&format!("{base}{ending}"));
    let flagged = kind == StreamKind::Object && role == Role::Current;
    let all = name(if flagged { "_all" } else { "" });
    let live = flagged.then(|| View { name: name(""), live_only: true });
    if dialect.merges_late {
        (name("_versions"), [View { name: all, live_only: false }].into_iter().chain(live).collect())
    } else {
        (all, live.into_iter().collect())
    }
}

#[derive(Clone, Debug)]
pub struct Table {
    pub name: String,
    pub views: Vec<View>,
    pub role: Role,
    pub dialect: &'static Dialect,
    codec: Arc<Codec>,
    /// The columns that exist, ordered by `at`.
    fields: Vec<Field>,
    /// Their `at`s, in the engine's order.
    order: Vec<usize>,
    /// By `at`.
    placed: Vec<bool>,
    /// Columns that have no place yet, as people want to read them.
    absent: Vec<Field>,
    room: usize,
}

impl Table {
    /// The table as it is, given the columns that it has. Those that a user added are left alone.
    pub fn new(base: &str, role: Role, codec: Arc<Codec>, dialect: &'static Dialect, existing: &[String]) -> Self {
        let schema = codec.schema();
        let (name, views) = relations(base, schema.kind, role, dialect);
        let width = schema.columns.len();
        let names = column_names(schema, dialect);
        let of_schema = schema.display_order().into_iter().map(|at| {
            let required = at == VERSION || (schema.kind == StreamKind::Object && at == object::ID);
            Field { name: names[at].clone(), ty: schema.columns[at].ty, at, required }
        });
        let own = Own::ALL.into_iter().filter(|own| own.belongs(schema, role)).map(|own| {
            let (name, ty) = own.column();
            Field {
                name: (dialect.spell)(name),
                ty,
                at: width + own as usize,
                required: matches!(own, Own::Key | Own::Fill),
            }
        });
        let rank: HashMap<&str, usize> = existing.iter().map(String::as_str).zip(0..).collect();
        let (mut present, absent): (Vec<_>, Vec<_>) = of_schema.chain(own).partition(|f| rank.contains_key(&*f.name));
        present.sort_by_key(|field| rank[&*field.name]);
        let (placed, room) = (vec![false; width + Own::ALL.len()], dialect.max_columns.saturating_sub(existing.len()));
        let mut table = Self { name, views, role, dialect, codec, fields: vec![], order: vec![], placed, absent, room };
        table.place(present);
        table
    }

    /// Gives columns to all that lack one or, where the engine's limit forbids that, to those that hold data. Returns
    /// the `at`s of the new ones.
    pub fn widen(&mut self, with_data: &BTreeSet<usize>) -> Vec<usize> {
        let mut absent = std::mem::take(&mut self.absent);
        let all_fit = absent.len() <= self.room;
        let essential = absent.iter().filter(|field| self.is_essential(field.at)).count();
        let mut room = self.room.saturating_sub(essential);
        let chosen = absent.extract_if(.., |field| {
            let takes_room = !self.is_essential(field.at) && room > 0 && (all_fit || with_data.contains(&field.at));
            room -= usize::from(takes_room);
            takes_room || self.is_essential(field.at)
        });
        let chosen: Vec<Field> = chosen.collect();
        let added = chosen.iter().map(|field| field.at).collect();
        (self.absent, self.room) = (absent, room);
        self.place(chosen);
        added
    }

    fn place(&mut self, fields: Vec<Field>) {
        for field in fields {
            self.placed[field.at] = true;
            self.order.push(field.at);
            self.fields.push(field);
        }
        self.fields.sort_by_key(|field| field.at);
    }

    /// The columns that these rows set and that [`Self::widen`] could still place.
    pub fn lacking<'a>(&self, rows: impl Iterator<Item = &'a Row>) -> BTreeSet<usize> {
        if self.absent.is_empty() || self.room == 0 {
            return BTreeSet::new();
        }
        rows.flat_map(Row::iter).map(|(at, _)| at).filter(|&at| !self.is_placed(at)).collect()
    }

    /// Whether a column must never go to `_overflow`.
    pub fn is_essential(&self, at: usize) -> bool {
        let schema = self.schema();
        let last_fixed = if schema.kind == StreamKind::Object { object::MERGED_INTO } else { UNPARSED };
        at <= last_fixed || at >= schema.columns.len() || schema.key.contains(&at)
    }

    pub fn is_placed(&self, at: usize) -> bool {
        self.placed.get(at) == Some(&true)
    }

    pub fn schema(&self) -> &Schema {
        self.codec.schema()
    }

    pub fn codec(&self) -> &Codec {
        &self.codec
    }

    /// Where a row has one of the target's own columns.
    pub fn at(&self, own: Own) -> usize {
        self.schema().columns.len() + own as usize
    }

    /// In the order in which rows have their values.
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// # Panics
    /// If the column is not placed. Essential ones are, once the table has been widened.
    pub fn field(&self, at: usize) -> &Field {
        &self.fields[self.fields.binary_search_by_key(&at, |field| field.at).expect("the column is placed")]
    }

    /// In the engine's order.
    pub fn columns(&self) -> impl Iterator<Item = &Field> {
        self.order.iter().map(|&at| self.field(at))
    }

    /// The columns of a view.
    pub fn shown(&self) -> impl Iterator<Item = &Field> {
        self.columns().filter(|field| field.at != self.at(Own::Fill))
    }

    /// `_id` or `_key`.
    pub fn key(&self) -> &Field {
        self.field(if self.schema().kind == StreamKind::Object { object::ID } else { self.at(Own::Key) })
    }

    pub fn version(&self) -> &Field {
        self.field(VERSION)
    }

    pub fn fill(&self) -> &Field {
        self.field(self.at(Own::Fill))
    }

    /// The columns that no two rows share.
    pub fn primary_key(&self) -> Vec<&Field> {
        [self.key()].into_iter().chain((self.role == Role::History).then(|| self.version())).collect()
    }

    /// Other columns that people look rows up by.
    pub fn indexed(&self) -> Vec<&Field> {
        match (self.schema().kind, self.role) {
            (StreamKind::Link, Role::Current) => vec![self.field(link::FROM_ID), self.field(link::TO_ID)],
            _ => Vec::new(),
        }
    }

    /// The fields that any of these rows sets. Most columns of a wide object are empty in all of them.
    pub fn used_by(&self, rows: &[Row]) -> Vec<&Field> {
        let mut used = vec![false; self.placed.len()];
        rows.iter().flat_map(Row::iter).for_each(|(at, _)| used[at] = true);
        self.fields.iter().filter(|field| used[field.at]).collect()
    }
}

/// A row's value for each field. `fields` are in order, and have every column that the row sets.
pub fn cells<'a>(fields: &'a [&'a Field], row: &'a Row) -> impl Iterator<Item = (&'a Field, Option<&'a Value>)> {
    let mut values = row.iter().peekable();
    fields.iter().map(move |&field| (field, values.next_if(|(at, _)| *at == field.at).map(|(_, value)| value)))
}
