//! A row's key as text, which is the key of its messages.

use crate::{Row, Schema, Value};

impl Schema {
    /// One column: its text, empty for null. Otherwise a JSON array of texts and nulls.
    pub fn key_of(&self, row: &Row) -> String {
        let text = |at: &usize| row.get(*at).map(Value::to_string);
        match self.key.as_slice() {
            [only] => text(only).unwrap_or_default(),
            several => serde_json::Value::from_iter(several.iter().map(text)).to_string(),
        }
    }

    /// The key's columns read back from its text, which is all that a tombstone carries.
    pub fn key_row(&self, key: &str) -> Option<Row> {
        let texts: Vec<Option<String>> = match self.key.len() {
            1 => vec![(!key.is_empty()).then(|| key.to_owned())],
            _ => serde_json::from_str(key).ok()?,
        };
        (texts.len() == self.key.len()).then_some(())?;
        let set = self.key.iter().zip(texts).filter_map(|(&at, text)| Some((at, text?)));
        set.map(|(at, text)| Some((at, Value::parse(self.columns[at].ty, &text)?))).collect()
    }
}
