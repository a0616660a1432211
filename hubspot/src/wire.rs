//! Shapes that many of HubSpot's replies share, and readers for values that it spells in several ways.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use spoke_proto::time::parse_time;

use crate::ApiError;

/// A page of a listing, or the reply to a batch.
#[derive(Debug, Deserialize)]
pub struct Results<T> {
    pub results: Vec<T>,
    #[serde(default, deserialize_with = "or_default")]
    pub errors: Vec<ApiError>,
    #[serde(default, deserialize_with = "or_default")]
    pub paging: Paging,
    /// Of a search: how many match in all.
    pub total: Option<u64>,
}

/// Its `link` is never read, so it cannot lead the token elsewhere.
#[derive(Debug, Default, Deserialize)]
pub struct Paging {
    next: Option<Next>,
}

#[derive(Debug, Deserialize)]
struct Next {
    #[serde(default, deserialize_with = "optional_text")]
    after: Option<String>,
}

impl Paging {
    /// The cursor of the next page, if there is one.
    pub fn after(self) -> Option<String> {
        self.next?.after
    }
}

/// Takes `null` as the type's default.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// Text, or a whole number as text.
pub fn text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    deserializer.deserialize_any(Text)
}

pub fn optional_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    #[derive(Deserialize)]
    struct Present(#[serde(deserialize_with = "text")] String);
    Ok(Option::deserialize(deserializer)?.map(|Present(text)| text))
}

/// A record's id, in quotes or not.
pub fn id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    text(deserializer)?.parse().map_err(|_| de::Error::custom("an id is not a number"))
}

/// A time as ISO 8601 or epoch milliseconds.
pub fn time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i64>, D::Error> {
    Ok(optional_text(deserializer)?.and_then(|text| parse_time(&text)))
}

/// Any value as text: a string's contents, or else its JSON. `None` for null and for the empty string.
///
/// HubSpot cuts long values between the halves of an emoji. Such a half becomes U+FFFD, where a strict reader would
/// refuse the whole page for ever.
pub fn value_text(value: &RawValue) -> Option<Cow<'_, str>> {
    let json = value.get();
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some("") => None,
        Some(plain) if !plain.contains('\\') => Some(plain.into()),
        Some(_) => serde_json::Deserializer::from_str(json).deserialize_bytes(Text).ok().map(Cow::Owned),
        None => (json != "null").then_some(json.into()),
    }
}

/// An object's key, borrowed from the body unless it holds an escape.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Key<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl std::borrow::Borrow<str> for Key<'_> {
    fn borrow(&self) -> &str {
        &self.0
    }
}

struct Text;

impl Visitor<'_> for Text {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text or a whole number")
    }

    fn visit_str<E>(self, text: &str) -> Result<String, E> {
        Ok(text.to_owned())
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }

    fn visit_u64<E>(self, number: u64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_i64<E>(self, number: i64) -> Result<String, E> {
        Ok(number.to_string())
    }
}
