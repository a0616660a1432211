//! What each key may hold, read from the settings' JSON Schema.

use std::collections::BTreeMap;

use serde_json::Value;
use spoke_proto::names::nearest;
use spoke_proto::{Error, Result};

use super::document::{Document, Key};

/// Marks a key in the schema as the `_file` form of a secret.
pub const FILE_FORM: &str = "x-secret-file";
/// Marks a secret that is required in one of its forms. An editor would ask for the plain one if `required` listed it.
pub const REQUIRED_SECRET: &str = "x-required-in-some-form";

/// A schema with its alternatives folded together.
#[derive(Debug, Default)]
pub struct Shape {
    /// Any text, not only one of `words`.
    pub text: bool,
    pub words: Vec<String>,
    /// Of those words that have a description.
    pub meanings: Vec<(String, String)>,
    pub interval: bool,
    pub secret: bool,
    pub file_form: bool,
    pub integer: bool,
    pub number: bool,
    pub boolean: bool,
    pub items: Option<Box<Shape>>,
    pub keys: BTreeMap<String, Shape>,
    /// In a table whose keys the user names.
    pub entries: Option<Box<Shape>>,
    pub required: Vec<String>,
    pub description: String,
    pub default: Option<Value>,
}

impl Shape {
    pub fn of(schema: &Value) -> Self {
        let mut shape = Self::default();
        shape.fold(schema);
        shape
    }

    fn fold(&mut self, schema: &Value) {
        let list = |key: &str| schema[key].as_array().into_iter().flatten();
        let is = |ty: &str| schema["type"] == ty || list("type").any(|listed| listed == ty);
        let words: Vec<_> = list("enum").chain(schema.get("const")).filter_map(Value::as_str).collect();
        self.text |= is("string") && words.is_empty();
        self.words.extend(words.into_iter().map(str::to_owned));
        if let (Some(word), Some(meaning)) = (schema["const"].as_str(), schema["description"].as_str()) {
            self.meanings.push((word.to_owned(), meaning.to_owned()));
        }
        self.interval |= schema["format"] == "interval";
        self.secret |= schema["writeOnly"] == true;
        self.file_form |= schema[FILE_FORM] == true;
        self.integer |= is("integer");
        self.number |= is("number");
        self.boolean |= is("boolean");
        self.required.extend(list("required").filter_map(Value::as_str).map(str::to_owned));
        if self.description.is_empty() {
            schema["description"].as_str().unwrap_or_default().clone_into(&mut self.description);
        }
        self.default = self.default.take().or_else(|| schema.get("default").cloned());
        if is("array") {
            self.items.get_or_insert_default().fold(&schema["items"]);
        }
        if schema["additionalProperties"].is_object() {
            self.entries.get_or_insert_default().fold(&schema["additionalProperties"]);
        }
        for (key, schema) in schema["properties"].as_object().into_iter().flatten() {
            self.required.extend((schema[REQUIRED_SECRET] == true).then(|| key.clone()));
            self.keys.entry(key.clone()).or_default().fold(schema);
        }
        for alternative in list("anyOf").chain(list("oneOf")).chain(list("allOf")) {
            self.fold(alternative);
        }
    }

    pub fn is_table(&self) -> bool {
        !self.keys.is_empty() || self.entries.is_some()
    }

    pub fn child(&self, name: &str) -> Option<&Shape> {
        self.keys.get(name).or(self.entries.as_deref())
    }

    pub fn at(&self, key: &Key) -> Option<&Shape> {
        key.parts().iter().try_fold(self, |shape, part| shape.child(part))
    }

    /// In words, for an error and for the reference page.
    pub fn expected(&self) -> String {
        let words = self.words.iter().map(|word| format!("\"{word}\""));
        let kinds = [
            (self.interval, "a length of time"),
            (self.text && !self.interval, "text"),
            (self.integer && !self.number, "a whole number"),
            (self.number, "a number"),
            (self.boolean, "true or false"),
            (self.items.is_some(), "a list"),
            (self.is_table(), "a table"),
        ];
        let kinds = kinds.into_iter().filter(|(allowed, _)| *allowed).map(|(_, kind)| kind.to_owned());
        crate::output::listed(words.chain(kinds), "or")
    }

    /// A single value in the form that this key takes, where that is beyond doubt: `account_id = 1234567`, a number
    /// that came from a variable, or `50000.0` as Helm writes it.
    pub fn fit(&self, value: &Value) -> Option<Value> {
        let plain_text = self.text && !self.interval;
        match value {
            Value::String(text) => match self.words.iter().find(|word| word.eq_ignore_ascii_case(text.trim())) {
                Some(word) => Some(word.as_str().into()),
                None if self.text => Some(value.clone()),
                None => self.fit(&serde_json::from_str(text).ok().filter(|parsed: &Value| !parsed.is_string())?),
            },
            Value::Bool(_) if self.boolean => Some(value.clone()),
            Value::Bool(flag) if plain_text => Some(flag.to_string().into()),
            Value::Number(_) if self.number => Some(value.clone()),
            Value::Number(number) => {
                let whole = || number.as_f64().filter(|n| n.fract() == 0.0 && n.abs() < 1e15).map(|n| n as i64);
                let whole = number.as_i64().or_else(whole)?;
                self.integer.then(|| whole.into()).or_else(|| plain_text.then(|| whole.to_string().into()))
            }
            _ => None,
        }
    }

    /// The error for a value that does not fit. It leaves the value out, which may be a secret in the wrong place.
    pub fn mismatch(&self, document: &Document, key: &Key, value: &Value) -> Error {
        let name = key.last();
        let near = value.as_str().and_then(|text| nearest(text, self.words.iter().map(String::as_str)));
        let hint = match (near, value) {
            (Some(word), _) => format!("Did you mean \"{word}\"?"),
            _ if self.interval => format!("Write a number and its unit in quotes: {name} = \"15m\"."),
            (_, Value::Array(_)) if self.is_table() => format!("Write the heading with single brackets: [{key}]."),
            (_, Value::Object(_)) if self.text => "Put a key that has dots in quotes: \"a.b\" = \"value\".".to_owned(),
            _ if self.items.is_some() => format!("Put it in brackets, even if there is only one: {name} = [\"…\"]."),
            _ if self.is_table() => self.keys_hint(key),
            _ => format!("Correct the value of {name}; `spoke schema --markdown` describes every key."),
        };
        document.error(key, format!("{key} must be {}", self.expected())).hint(hint)
    }

    fn keys_hint(&self, key: &Key) -> String {
        let keys = self.keys.iter().filter(|(_, shape)| !shape.file_form).map(|(name, _)| name);
        match (self.keys.is_empty(), key.parts().is_empty()) {
            (true, _) => format!("Write it as a section: [{key}]."),
            (false, true) => format!("The top of the file takes {}.", crate::output::listed(keys, "and")),
            (false, false) => format!("[{key}] takes {}.", crate::output::listed(keys, "and")),
        }
    }

    /// Checks the whole file's keys and kinds of value, with no need of any variable.
    pub fn check(&self, document: &Document) -> Result<()> {
        self.check_value(self, document, &Key::default(), document.root())
    }

    fn check_value(&self, top: &Shape, document: &Document, key: &Key, value: &Value) -> Result<()> {
        match (value, &self.items) {
            (Value::Object(table), _) if self.is_table() => {
                let mut entries: Vec<_> = table.iter().map(|(name, value)| (key.child(name), value)).collect();
                entries.sort_by_key(|(key, _)| document.line(key));
                entries.into_iter().try_for_each(|(child, value)| match self.child(child.last()) {
                    Some(shape) => shape.check_value(top, document, &child, value),
                    None => Err(self.unknown(top, document, key, child.last())),
                })
            }
            (Value::Array(items), Some(shape)) => {
                let check = |(at, item)| shape.check_value(top, document, &key.child(at), item);
                items.iter().enumerate().try_for_each(check)
            }
            (Value::String(text), _) if text.contains("${") && !self.is_table() && self.items.is_none() => Ok(()),
            _ => self.fit(value).map(drop).ok_or_else(|| self.mismatch(document, key, value)),
        }
    }

    fn unknown(&self, top: &Shape, document: &Document, table: &Key, name: &str) -> Error {
        let sections = top.keys.iter().filter_map(|(section, shape)| match &shape.entries {
            Some(entry) => entry.keys.contains_key(name).then(|| format!("[{section}.NAME]")),
            None => shape.keys.contains_key(name).then(|| format!("[{section}]")),
        });
        let sections: Vec<_> = sections.collect();
        let hint = match nearest(name, self.keys.keys().map(String::as_str)) {
            Some(near) => format!("Did you mean \"{near}\"?"),
            None if top.keys.contains_key(name) => "Move it to the top of the file, above the first [section].".into(),
            None if !sections.is_empty() => format!("It belongs under {}.", crate::output::listed(sections, "or")),
            None => self.keys_hint(table),
        };
        let place = if table.parts().is_empty() { String::new() } else { format!(" in [{table}]") };
        document.error(&table.child(name), format!("unknown key {name:?}{place}")).hint(hint)
    }
}
