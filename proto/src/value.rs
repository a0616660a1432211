//! Typed values, and how text becomes one.

use std::fmt;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::{Decimal, time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnType {
    Text,
    /// decimal(38,9).
    Number,
    /// 64 bits: `_version`, and counts.
    Integer,
    Bool,
    Date,
    Time,
    Json,
}

impl ColumnType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Number => "number",
            Self::Integer => "integer",
            Self::Bool => "bool",
            Self::Date => "date",
            Self::Time => "time",
            Self::Json => "json",
        }
    }
}

/// A value that is set. Null is a column's absence from its row, and an empty string is null.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Value {
    Text(String),
    Number(Decimal),
    Integer(i64),
    Bool(bool),
    /// Days since 1970.
    Date(i32),
    /// Milliseconds since 1970, UTC.
    Time(i64),
    /// A valid JSON document.
    Json(String),
}

impl Value {
    /// Reads text in any form that HubSpot uses for the type. `None` means that it belongs in `_unparsed`.
    pub fn parse(ty: ColumnType, text: &str) -> Option<Self> {
        match ty {
            ColumnType::Text => Some(Self::Text(text.to_owned())),
            ColumnType::Number => Decimal::parse(text).map(Self::Number),
            ColumnType::Integer => Decimal::parse(text)?.to_i64().map(Self::Integer),
            ColumnType::Bool => parse_bool(text.trim()).map(Self::Bool),
            ColumnType::Date => time::parse_time(text).map(|ms| Self::Date(time::day_of(ms))),
            ColumnType::Time => time::parse_time(text).map(Self::Time),
            ColumnType::Json => serde_json::from_str::<IgnoredAny>(text).ok().map(|_| Self::Json(text.to_owned())),
        }
    }

    pub fn ty(&self) -> ColumnType {
        match self {
            Self::Text(_) => ColumnType::Text,
            Self::Number(_) => ColumnType::Number,
            Self::Integer(_) => ColumnType::Integer,
            Self::Bool(_) => ColumnType::Bool,
            Self::Date(_) => ColumnType::Date,
            Self::Time(_) => ColumnType::Time,
            Self::Json(_) => ColumnType::Json,
        }
    }

    /// The text of a text or JSON value.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Text(text) | Self::Json(text) => Some(text),
            _ => None,
        }
    }
}

fn parse_bool(text: &str) -> Option<bool> {
    let is = |words: [&str; 3]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    if is(["true", "yes", "1"]) { Some(true) } else { is(["false", "no", "0"]).then_some(false) }
}

/// The canonical text, which `parse` reads back as the same value.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) | Self::Json(text) => f.write_str(text),
            Self::Number(number) => number.fmt(f),
            Self::Integer(integer) => integer.fmt(f),
            Self::Bool(flag) => flag.fmt(f),
            Self::Date(days) => time::civil_date(*days).fmt(f),
            Self::Time(ms) => time::iso(*ms).fmt(f),
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}
