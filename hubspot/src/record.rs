//! A CRM record as HubSpot sends it, borrowed from the reply. Six in seven of its values are null and are skipped.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::wire::{self, Key};

type Values<'a> = Vec<(Cow<'a, str>, Cow<'a, str>)>;

#[derive(Clone, Debug, Deserialize)]
pub struct Record<'a> {
    #[serde(deserialize_with = "wire::id")]
    pub id: u64,
    #[serde(default, rename = "createdAt", deserialize_with = "wire::time")]
    pub created_ms: Option<i64>,
    #[serde(default, rename = "updatedAt", deserialize_with = "wire::time")]
    pub updated_ms: Option<i64>,
    #[serde(default, deserialize_with = "wire::or_default")]
    pub archived: bool,
    #[serde(default, rename = "archivedAt", deserialize_with = "wire::time")]
    pub archived_ms: Option<i64>,
    /// Names and values, in HubSpot's order. Null and empty values are left out.
    #[serde(default, borrow, deserialize_with = "set_values")]
    pub properties: Values<'a>,
    /// For the properties whose history was asked for.
    #[serde(default, rename = "propertiesWithHistory", deserialize_with = "wire::or_default")]
    pub history: BTreeMap<String, Vec<Version>>,
}

/// A value that a property once had.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    #[serde(default, deserialize_with = "any_value")]
    pub value: Option<String>,
    #[serde(default, rename = "timestamp", deserialize_with = "wire::time")]
    pub at_ms: Option<i64>,
    pub source_type: Option<String>,
    #[serde(default, deserialize_with = "any_value")]
    pub source_id: Option<String>,
    #[serde(default, deserialize_with = "any_value")]
    pub source_label: Option<String>,
    #[serde(default, deserialize_with = "any_value")]
    pub updated_by_user_id: Option<String>,
}

impl Record<'_> {
    pub fn get(&self, property: &str) -> Option<&str> {
        self.properties.iter().find(|(name, _)| name == property).map(|(_, value)| &**value)
    }
}

fn any_value<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(wire::value_text(<&RawValue>::deserialize(deserializer)?).map(Cow::into_owned))
}

fn set_values<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Values<'de>, D::Error> {
    deserializer.deserialize_map(SetValues)
}

struct SetValues;

impl<'de> Visitor<'de> for SetValues {
    type Value = Values<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a record's properties")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Values<'de>, A::Error> {
        let mut values = Vec::with_capacity(64);
        while let Some((Key(name), value)) = map.next_entry::<Key, Option<&RawValue>>()? {
            if let Some(text) = value.and_then(wire::value_text) {
                values.push((name, text));
            }
        }
        Ok(values)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_only_set_values_however_they_are_spelled() {
        let json = r#"{"id":"71","new":[1],"updatedAt":"1970-01-01T00:00:01Z","properties":
            {"a":null,"b":"","c":"plain","d":"two\nlines","e":12.50,"f":true,"g":"cut \ud83d","h":"\ud83d\ude00"}}"#;
        let record: Record = serde_json::from_str(json).unwrap();
        assert_eq!((record.id, record.updated_ms, record.archived), (71, Some(1000), false));
        let names: Vec<_> = record.properties.iter().map(|(name, _)| &**name).collect();
        assert_eq!(names, ["c", "d", "e", "f", "g", "h"]);
        assert!(matches!(record.properties[0], (Cow::Borrowed(_), Cow::Borrowed("plain"))));
        assert_eq!(["d", "e", "f", "h"].map(|name| record.get(name).unwrap()), ["two\nlines", "12.50", "true", "😀"]);
        assert!(record.get("g").unwrap().starts_with("cut \u{fffd}"));
    }
}
