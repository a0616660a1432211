//! GROUP BY, one row at a time. No step depends on how large a group is.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use rusqlite::types::{Value as Cell, ValueRef};
use rusqlite::{OptionalExtension, params};
use serde::{Deserialize, Serialize};
use spoke_proto::stored::{from_bytes, to_bytes};

use super::db::{Done, Trouble};
use super::maintained::{Extent, Maintained};
use crate::runtime::{Exact, Total};
use crate::sql::{FoldKind, Grouping, trace_of};

/// How many groups to correct in memory before writing them.
const GROUPS_IN_MEMORY: usize = 10_000;
/// How many of the rows that leave a group empty are remembered. More than that made a total, and no record's own row.
const LAST_LEAVERS: i64 = 16;

/// A value of SQLite's, in a form that can be stored in a list. No type of ours is a float.
#[derive(Serialize, Deserialize)]
enum Packed {
    Null,
    Whole(i64),
    Text(String),
    Number([u8; 32]),
}

impl Packed {
    fn new(cell: ValueRef) -> Done<Self> {
        Ok(match cell {
            ValueRef::Null => Self::Null,
            ValueRef::Integer(whole) => Self::Whole(whole),
            ValueRef::Text(text) => Self::Text(String::from_utf8_lossy(text).into_owned()),
            other => Self::Number(Exact::from_cell(other)?.to_blob()),
        })
    }

    fn cell(&self) -> Cell {
        match self {
            Self::Null => Cell::Null,
            Self::Whole(whole) => (*whole).into(),
            Self::Text(text) => text.clone().into(),
            Self::Number(blob) => Cell::Blob(blob.into()),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Group {
    rows: i64,
    /// For each fold, how many values count, and their sum.
    folds: Vec<(i64, [u8; 32])>,
    /// The trace of the roots that have just left it, or nearly left it, empty.
    #[serde(skip)]
    leavers: String,
}

pub struct Groups<'a> {
    query: Maintained<'a>,
    grouping: &'a Grouping,
    /// By the group's packed values.
    corrected: HashMap<Vec<u8>, Group>,
    groups: String,
    counts: String,
    touched: String,
}

impl<'a> Groups<'a> {
    pub fn new(query: Maintained<'a>, grouping: &'a Grouping) -> Self {
        let [groups, counts, touched] = ["groups", "counts", "touched"].map(|table| query.table(table));
        Self { query, grouping, corrected: HashMap::new(), groups, counts, touched }
    }

    /// Takes back what the dirty roots contributed, adds what `rows` gives for them, and computes those groups' rows.
    pub fn settle(mut self, rows: &str, extent: Extent) -> Done {
        let (db, keys) = (self.query.db, self.grouping.keys);
        let (parts, dirty) = (self.query.table("parts"), self.query.table("dirty"));
        db.select(&format!("select grp, arguments, root from {parts} where root in {dirty}"), &[], |part| {
            let object = self.grouping.shows_text_of.as_ref();
            let group = self.correct(part.get(0)?, &from_bytes::<Vec<Packed>>(&part.get::<_, Vec<u8>>(1)?)?, -1)?;
            if let Some(object) = object.filter(|_| group.rows < LAST_LEAVERS) {
                group.leavers += &trace_of(object, &part.get::<_, String>(2)?);
            }
            Ok(())
        })?;
        db.run(&format!("delete from {parts} where root in {dirty}"), [])?;

        let keep = format!("insert into {parts} values (?, ?, ?, ?)");
        let mut count = 0i64;
        db.select(rows, &[], |row| {
            let values = (1..=keys + self.grouping.folds.len())
                .map(|at| Packed::new(row.get_ref(at)?))
                .collect::<Done<Vec<_>>>()?;
            let (group, arguments) = (to_bytes(&values[..keys]), &values[keys..]);
            count += 1;
            db.run(&keep, params![row.get::<_, String>(0)?, count, group, to_bytes(arguments)])?;
            self.correct(group, arguments, 1).map(drop)
        })?;
        if keys == 0 && extent > Extent::Touched {
            // A total of no rows is still a row.
            self.correct(to_bytes::<[Packed]>(&[]), &[], 0)?;
        }
        self.write()?;
        self.output()
    }

    fn correct(&mut self, key: Vec<u8>, arguments: &[Packed], times: i64) -> Done<&mut Group> {
        if self.corrected.len() >= GROUPS_IN_MEMORY {
            self.write()?;
        }
        let (db, folds) = (self.query.db, &self.grouping.folds);
        let group = match self.corrected.entry(key.clone()) {
            Entry::Occupied(held) => held.into_mut(),
            Entry::Vacant(free) => {
                let mut find = db.sql.prepare_cached(&format!("select state from {} where grp = ?", self.groups))?;
                let stored: Option<Vec<u8>> = find.query_row([&key], |row| row.get(0)).optional()?;
                let empty = || Group {
                    rows: 0,
                    folds: vec![(0, Exact::default().to_blob()); folds.len()],
                    leavers: String::new(),
                };
                free.insert(stored.map(|state| from_bytes(&state)).transpose()?.unwrap_or_else(empty))
            }
        };
        group.rows += times;
        for (at, (argument, &(kind, distinct))) in arguments.iter().zip(folds).enumerate() {
            if matches!(argument, Packed::Null) {
                continue;
            }
            if distinct || matches!(kind, FoldKind::Min | FoldKind::Max) {
                let (counts, value) = (&self.counts, argument.cell());
                let place = params![key, at as i64, value];
                let this = "grp = ?1 and fold = ?2 and value = ?3";
                // Only a value's first and last occurrence change a DISTINCT total.
                let is_edge = match times {
                    1 => db.run(&format!("insert or ignore into {counts} values (?1, ?2, ?3, 1)"), place)?,
                    _ => db.run(&format!("delete from {counts} where {this} and n = 1"), place)?,
                };
                if is_edge == 0 {
                    db.run(&format!("update {counts} set n = n + {times} where {this}"), place)?;
                    continue;
                }
            }
            let (count, sum) = &mut group.folds[at];
            *count += times;
            if let (FoldKind::Sum | FoldKind::Avg, Packed::Number(number)) = (kind, argument) {
                *sum = Exact::from_blob(*sum).plus_times(Exact::from_blob(*number), times).to_blob();
            }
        }
        Ok(group)
    }

    fn write(&mut self) -> Done {
        let db = self.query.db;
        for (key, group) in self.corrected.drain() {
            db.run(&format!("insert or ignore into {} values (?)", self.touched), [&key])?;
            if group.rows == 0 && self.grouping.keys > 0 {
                db.run(&format!("delete from {} where grp = ?", self.groups), [&key])?;
                let name = format!("update {} set leavers = ? where owner = ?", self.query.table("result"));
                db.run(&name, params![group.leavers, key])?;
            } else {
                db.run(&format!("insert or replace into {} values (?, ?)", self.groups), [&key, &to_bytes(&group)])?;
            }
        }
        Ok(())
    }

    fn output(&self) -> Done {
        let Self { query, groups, touched, counts, .. } = self;
        query.retract(&format!("owner in {touched}"))?;
        let add = query.adder();
        query.db.select(&format!("select grp, state from {groups} where grp in {touched}"), &[], |stored| {
            let (key, group): (Vec<u8>, Group) = (stored.get(0)?, from_bytes(&stored.get::<_, Vec<u8>>(1)?)?);
            let mut values: Vec<Cell> = from_bytes::<Vec<Packed>>(&key)?.iter().map(Packed::cell).collect();
            for (at, (&(kind, _), (count, sum))) in self.grouping.folds.iter().zip(group.folds).enumerate() {
                let extreme = |which| -> Result<Cell, Trouble> {
                    let sql = format!("select {which}(value) from {counts} where grp = ? and fold = ?");
                    Ok(query.db.sql.prepare_cached(&sql)?.query_row(params![key, at as i64], |row| row.get(0))?)
                };
                values.push(match kind {
                    FoldKind::Count => count.into(),
                    FoldKind::Sum | FoldKind::Avg => {
                        Total { mean: kind == FoldKind::Avg }.of(count, Exact::from_blob(sum))?
                    }
                    FoldKind::Min => extreme("min")?,
                    FoldKind::Max => extreme("max")?,
                });
            }
            query.db.select(&self.grouping.output, &values, |row| add(&key, row, 0))
        })?;
        query.db.run(&format!("delete from {touched}"), []).map(drop)
    }
}
