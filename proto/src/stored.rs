//! The versioned forms of everything that Spoke keeps for itself.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Context, Error, Result};

/// The version of the raw topic, of state values, and of the catalog, commands and heartbeats.
pub const FORMAT: u8 = 1;

/// Refuses what a newer release wrote.
pub fn check_format(what: &str, found: u64, known: u64) -> Result<()> {
    if found <= known {
        return Ok(());
    }
    Err(Error::failed(format!("{what} has format {found}, and this release reads up to {known}"))
        .hint("Upgrade Spoke to the release that wrote it, or a later one. Nothing was changed."))
}

/// A state value: the format's byte, then postcard. Fields are positional, so changing the type changes the format.
pub fn to_bytes<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    postcard::to_extend(value, vec![FORMAT]).expect("state types have known lengths and a Vec grows")
}

pub fn from_bytes<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    let (&format, body) = bytes.split_first().ok_or_else(|| Error::failed("a stored value is empty"))?;
    check_format("a stored value", format.into(), FORMAT.into())?;
    postcard::from_bytes(body).or_failed("a stored value is corrupt")
}

#[derive(Serialize, Deserialize)]
struct Document<T> {
    format: u64,
    body: T,
}

/// A value that people may read, or that gains fields.
pub fn to_json<T: Serialize>(value: &T) -> Vec<u8> {
    serde_json::to_vec(&Document { format: FORMAT.into(), body: value }).expect("stored types have text keys")
}

pub fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let document: Document<&serde_json::value::RawValue> =
        serde_json::from_slice(bytes).or_failed("a stored document is not one of Spoke's")?;
    check_format("a stored document", document.format, FORMAT.into())?;
    serde_json::from_str(document.body.get()).or_failed("a stored document is corrupt")
}
