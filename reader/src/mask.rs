//! Dropping and hashing columns before they reach any topic.

use std::fmt;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use spoke_proto::names::{did_you_mean, is_wildcard, matches_any};
use spoke_proto::schema::UNPARSED;
use spoke_proto::settings::Secret;
use spoke_proto::{Column, ColumnType, Error, Result, Row, Schema, Value};
use xxhash_rust::xxh3::xxh3_64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Keep,
    Hash,
    Drop,
}

/// One stream's `drop` and `hash` settings. The default masks nothing.
#[derive(Clone, Default)]
pub struct Mask {
    drop: Vec<String>,
    hash: Vec<String>,
    key: Option<Hmac<Sha256>>,
}

impl fmt::Debug for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The key shows as a digest, so that the text tells when any part of the mask has changed.
        let key = (!self.hash.is_empty()).then(|| self.digest(""));
        f.debug_struct("Mask").field("drop", &self.drop).field("hash", &self.hash).field("key", &key).finish()
    }
}

impl Mask {
    pub fn new(drop: Vec<String>, hash: Vec<String>, key: Option<&Secret>) -> Self {
        let key = key.map(|key| Hmac::new_from_slice(key.expose().as_bytes()).expect("HMAC takes a key of any length"));
        Self { drop, hash, key }
    }

    pub fn is_empty(&self) -> bool {
        self.drop.is_empty() && self.hash.is_empty()
    }

    /// Spoke's own columns are never masked.
    pub fn treatment(&self, column: &str) -> Treatment {
        if column.starts_with('_') {
            Treatment::Keep
        } else if matches_any(&self.drop, column) {
            Treatment::Drop
        } else if matches_any(&self.hash, column) {
            Treatment::Hash
        } else {
            Treatment::Keep
        }
    }

    /// HMAC-SHA256 in hex. Without a key it is empty, which is null.
    pub fn digest(&self, text: &str) -> String {
        self.key.clone().map(|key| hex::encode(key.chain_update(text).finalize().into_bytes())).unwrap_or_default()
    }

    /// Differs whenever what becomes of these columns does. It is 0 if they are all kept.
    pub fn fingerprint<'a>(&self, columns: impl IntoIterator<Item = &'a str>) -> u64 {
        columns.into_iter().fold(0, |sum, column| match self.treatment(column) {
            Treatment::Keep => sum,
            Treatment::Hash => sum ^ xxh3_64(self.digest(column).as_bytes()),
            Treatment::Drop => sum ^ xxh3_64(column.as_bytes()),
        })
    }

    /// Refuses a name that is no column, since a slip of the finger would let the real one through.
    pub fn check(&self, stream: &str, columns: &[&str]) -> Result<()> {
        let patterns = || self.drop.iter().chain(&self.hash);
        check_names(patterns(), stream, columns)?;
        // A wildcard may be meant for properties yet to come, so it is no error.
        for idle in patterns().filter(|&pattern| !columns.iter().any(|column| matches_any(&[pattern], column))) {
            tracing::warn!(stream, "\"{idle}\" under `drop` or `hash` matches no column");
        }
        Ok(())
    }

    /// The layout of masked rows. A column of the key may be hashed, but not dropped.
    pub fn layout(&self, clear: &Schema) -> Result<Schema> {
        self.check(&clear.stream, &clear.columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>())?;
        let mut masked = Schema { columns: Vec::new(), ..clear.clone() };
        masked.columns.extend(clear.columns.iter().filter_map(|column| match self.treatment(&column.name) {
            Treatment::Keep => Some(column.clone()),
            Treatment::Hash => Some(Column::new(&column.name, ColumnType::Text)),
            Treatment::Drop => None,
        }));
        let position = |&at: &usize| {
            let name = &clear.columns[at].name;
            masked.position(name).ok_or_else(|| {
                Error::settings(format!("\"{name}\" is part of the key of {}, so it cannot be dropped", clear.stream))
                    .hint("Hash it instead.")
            })
        };
        masked.key = clear.key.iter().map(position).collect::<Result<_>>()?;
        Ok(masked)
    }

    /// Moves a row of the `clear` layout to [`Self::layout`].
    pub fn row(&self, clear: &Schema, mut row: Row) -> Row {
        if self.is_empty() {
            return row;
        }
        let mut unparsed = row.unparsed();
        row.take(UNPARSED);
        let (mut masked, mut to) = (Row::new(), 0);
        for (from, column) in clear.columns.iter().enumerate() {
            let treatment = self.treatment(&column.name);
            let mut value = row.take(from);
            if treatment != Treatment::Keep {
                let text = unparsed.remove(&column.name).or(value.map(|value| value.to_string()));
                value = text.map(|text| Value::Text(self.digest(&text)));
            }
            if treatment != Treatment::Drop {
                if let Some(value) = value {
                    masked.set(to, value);
                }
                to += 1;
            }
        }
        masked.keep_unparsed(unparsed);
        masked
    }
}

/// Refuses a pattern without wildcards that matches none of a stream's columns.
pub(crate) fn check_names<'a>(
    patterns: impl IntoIterator<Item = &'a String>,
    stream: &str,
    columns: &[&str],
) -> Result<()> {
    let known = |name: &str| is_wildcard(name) || columns.iter().any(|column| column.eq_ignore_ascii_case(name));
    match patterns.into_iter().find(|name| !known(name)) {
        None => Ok(()),
        Some(name) => Err(Error::settings(format!(
            "property \"{name}\" does not exist on {stream}{}",
            did_you_mean(name, columns.iter().copied())
        ))
        .hint(format!("Correct it under [reader.streams.{stream}]. A sensitive property also needs `sensitive`."))),
    }
}

#[cfg(test)]
mod tests {
    use spoke_proto::StreamKind;
    use spoke_proto::schema::columns;

    use super::*;

    fn mask(drop: &[&str], hash: &[&str]) -> Mask {
        let owned = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
        Mask::new(owned(drop), owned(hash), Some(&Secret::new("Jefe")))
    }

    fn owners() -> Schema {
        use ColumnType::{Number, Text};
        let table = [("salary", Number), ("id", Text), ("phone", Number), ("age", Number)];
        Schema::new("owners", StreamKind::Listing, columns(table), &[1])
    }

    #[test]
    fn the_digest_is_hmac_sha256() {
        // RFC 4231, test case 2.
        let expected = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";
        assert_eq!(mask(&[], &[]).digest("what do ya want for nothing?"), expected);
    }

    #[test]
    fn masked_text_does_not_survive_as_unparsed() {
        let mask = mask(&["sal*"], &["Phone"]);
        let mut row = Row::new();
        row.set(3, "7");
        row.keep_unparsed([("salary", "lots"), ("phone", "+44 1"), ("age", "old")].map(|(a, b)| (a.into(), b.into())));
        let (layout, row) = (mask.layout(&owners()).unwrap(), mask.row(&owners(), row));
        assert!(layout.fits(&row));
        assert_eq!(layout.key_of(&row), "7");
        assert_eq!(row.text(layout.position("phone").unwrap()), Some(mask.digest("+44 1").as_str()));
        assert_eq!(row.unparsed().into_keys().collect::<Vec<_>>(), ["age"]);
    }

    #[test]
    fn a_mistyped_name_and_a_dropped_key_are_refused() {
        assert!(mask(&[], &["phnoe"]).layout(&owners()).unwrap_err().message.contains("did you mean \"phone\""));
        assert!(mask(&["id"], &[]).layout(&owners()).unwrap_err().message.contains("part of the key"));
    }
}
