//! Search filters.

use std::ops::RangeInclusive;

use serde_json::Value;

use super::call::{array, text};
use crate::crm::index::{ANY, Bounds, Entry};
use crate::crm::invent::Fill;
use crate::crm::table::{Slot, Table};
use crate::refusal::{Refusal, Result};
use crate::{Kind, Sensitivity, Switches, clock};

/// A value in the form in which it is compared.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    /// The whole part and the billionths.
    Number(i64, i64),
    Text(String),
}

pub(super) fn comparable(kind: Kind, value: &str) -> Option<Key> {
    Some(match kind {
        Kind::Date | Kind::DateTime => Key::Number(clock::parse(value)?, 0),
        Kind::Number => match value.parse() {
            Ok(whole) => Key::Number(whole, 0),
            Err(_) => {
                value.parse::<f64>().ok().map(|real| Key::Number(real as i64, (real.fract() * 1e9).round() as i64))?
            }
        },
        Kind::Enumeration | Kind::MultiSelect => Key::Text(value.into()),
        _ => Key::Text(value.to_lowercase()),
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Operator {
    In,
    Below,
    AtMost,
    Above,
    AtLeast,
    Between,
    Has,
    HasToken,
}

struct Filter {
    slot: Slot,
    operator: Operator,
    negated: bool,
    operands: Vec<Key>,
}

/// Filters that must all hold.
pub(super) struct Group {
    pub bounds: Bounds,
    rest: Vec<Filter>,
}

impl Group {
    /// The groups of a request, of which any one must hold.
    pub fn all_in(body: &Value, table: &Table, switches: &Switches) -> Result<Vec<Self>> {
        let mut groups: Vec<_> = array(&body["filterGroups"]).iter().map(|group| array(&group["filters"])).collect();
        if groups.is_empty() {
            // An undocumented form that other connectors use.
            groups.push(array(&body["filters"]));
        }
        let sizes = || groups.iter().map(|filters| filters.len());
        if groups.len() > 5 || sizes().any(|size| size > 6) || sizes().sum::<usize>() > 18 {
            return Err(Refusal::invalid("A search takes at most 5 groups of 6 filters, and 18 filters in all"));
        }
        let mut groups: Vec<_> =
            groups.into_iter().map(|filters| Self::new(filters, table, switches)).collect::<Result<_>>()?;
        groups.retain(|Self { bounds, .. }| {
            ![&bounds.id, &bounds.created, &bounds.modified].iter().any(|range| range.is_empty())
        });
        Ok(groups)
    }

    fn new(filters: &[Value], table: &Table, switches: &Switches) -> Result<Self> {
        let mut group = Self { bounds: Bounds { id: ANY, created: ANY, modified: ANY }, rest: Vec::new() };
        for filter in filters {
            let filter = Filter::new(filter, table, switches)?;
            let bound = match table.properties[filter.slot].fill {
                Fill::Id => Some(&mut group.bounds.id),
                Fill::Created => Some(&mut group.bounds.created),
                Fill::Modified => Some(&mut group.bounds.modified),
                _ => None,
            };
            match bound.zip(filter.range()) {
                Some((bound, range)) => *bound = *bound.start().max(range.start())..=*bound.end().min(range.end()),
                None => group.rest.push(filter),
            }
        }
        Ok(group)
    }

    /// Whether the bounds are all there is to it.
    pub fn is_indexed(&self) -> bool {
        self.rest.is_empty()
    }

    /// The bounds, as one for each id where an `IN` names ids, which saves a scan.
    pub fn narrowed(&self, table: &Table) -> Vec<Bounds> {
        let names_ids = |filter: &&Filter| {
            matches!(table.properties[filter.slot].fill, Fill::Id) && filter.operator == Operator::In && !filter.negated
        };
        let Some(filter) = self.rest.iter().find(names_ids) else { return vec![self.bounds.clone()] };
        let only = |key: &Key| match *key {
            Key::Number(id, _) if self.bounds.id.contains(&id) => Some(Bounds { id: id..=id, ..self.bounds.clone() }),
            _ => None,
        };
        filter.operands.iter().filter_map(only).collect()
    }

    pub fn accepts(&self, table: &Table, entry: &Entry) -> bool {
        self.rest.iter().all(|filter| {
            let value = table.indexed_value(entry, filter.slot);
            value.is_some_and(|value| filter.holds(table.properties[filter.slot].kind, &value)) != filter.negated
        })
    }
}

impl Filter {
    fn new(filter: &Value, table: &Table, switches: &Switches) -> Result<Self> {
        let problem = || Refusal::bare(400, "There was a problem with the request.");
        let slot = filter["propertyName"].as_str().and_then(|name| table.slot(name)).ok_or_else(problem)?;
        let property = &table.properties[slot];
        let (value, values) = (vec![&filter["value"]], array(&filter["values"]).iter().collect());
        let name = filter["operator"].as_str().unwrap_or_default();
        let (operator, operands) = match name {
            "EQ" | "NEQ" => (Operator::In, value),
            "IN" | "NOT_IN" => (Operator::In, values),
            "LT" => (Operator::Below, value),
            "LTE" => (Operator::AtMost, value),
            "GT" => (Operator::Above, value),
            "GTE" => (Operator::AtLeast, value),
            "BETWEEN" => (Operator::Between, vec![&filter["value"], &filter["highValue"]]),
            "HAS_PROPERTY" | "NOT_HAS_PROPERTY" => (Operator::Has, Vec::new()),
            "CONTAINS_TOKEN" | "NOT_CONTAINS_TOKEN" => (Operator::HasToken, value),
            _ => return Err(Refusal::invalid(format!("Unknown operator {name}"))),
        };
        if operands.len() > 100 && switches.search_caps_in {
            return Err(Refusal::invalid("IN takes at most 100 values"));
        }
        if property.sensitivity == Sensitivity::HighlySensitive || (operands.is_empty() && operator != Operator::Has) {
            return Err(problem());
        }
        let key = |operand: &Value| match (text(operand)?, operator) {
            (operand, Operator::HasToken) => Some(Key::Text(operand.to_lowercase())),
            // The values of IN are not lower-cased for the caller, so one with a capital matches nothing.
            (operand, _) if name.ends_with("IN") && property.kind == Kind::String => Some(Key::Text(operand)),
            (operand, _) => comparable(property.kind, &operand),
        };
        let operands: Vec<_> = operands.into_iter().map(key).collect::<Option<_>>().ok_or_else(problem)?;
        if switches.search_epoch_zero_fails && property.kind == Kind::DateTime && operands.contains(&Key::Number(0, 0))
        {
            return Err(Refusal::bare(500, "internal error"));
        }
        Ok(Self { slot, operator, negated: name.starts_with('N'), operands })
    }

    /// The whole numbers that pass, if they are one range.
    fn range(&self) -> Option<RangeInclusive<i64>> {
        match (self.negated, self.operator, self.operands.as_slice()) {
            // Every record has an id and both times.
            (true, Operator::Has, _) => Some(RangeInclusive::new(1, 0)),
            (true, ..) => None,
            (_, Operator::Has, _) => Some(ANY),
            (_, Operator::In, &[Key::Number(only, 0)]) => Some(only..=only),
            (_, Operator::Below, &[Key::Number(bound, 0)]) => Some(i64::MIN..=bound.checked_sub(1)?),
            (_, Operator::AtMost, &[Key::Number(bound, 0)]) => Some(i64::MIN..=bound),
            (_, Operator::Above, &[Key::Number(bound, 0)]) => Some(bound.checked_add(1)?..=i64::MAX),
            (_, Operator::AtLeast, &[Key::Number(bound, 0)]) => Some(bound..=i64::MAX),
            (_, Operator::Between, &[Key::Number(low, 0), Key::Number(high, 0)]) => Some(low..=high),
            _ => None,
        }
    }

    fn holds(&self, kind: Kind, value: &str) -> bool {
        let passes = |key: Key| match (self.operator, self.operands.as_slice()) {
            (Operator::In, any) => any.contains(&key),
            (Operator::Below, [bound]) => key < *bound,
            (Operator::AtMost, [bound]) => key <= *bound,
            (Operator::Above, [bound]) => key > *bound,
            (Operator::AtLeast, [bound]) => key >= *bound,
            (Operator::Between, [low, high]) => *low <= key && key <= *high,
            _ => false,
        };
        match (self.operator, self.operands.as_slice()) {
            (Operator::Has, _) => true,
            (Operator::HasToken, [Key::Text(token)]) => has_token(&value.to_lowercase(), token),
            _ if kind == Kind::MultiSelect => value.split(';').filter_map(|part| comparable(kind, part)).any(passes),
            _ => comparable(kind, value).is_some_and(passes),
        }
    }
}

/// Whether `token` occurs as whole words. A `*` at either end lets it run into a word there.
fn has_token(value: &str, token: &str) -> bool {
    value.match_indices(token.trim_matches('*')).any(|(at, found)| {
        (token.starts_with('*') || !value[..at].ends_with(char::is_alphanumeric))
            && (token.ends_with('*') || !value[at + found.len()..].starts_with(char::is_alphanumeric))
    })
}
