//! Turns one section into its settings type: reads its variables and secret files, and no others.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use serde_path_to_error::Segment;
use spoke_proto::{Error, Result};

use super::document::{Document, Key, read_text};
use super::shape::Shape;

pub type Environment = dyn Fn(&str) -> Option<String> + Send + Sync;

pub struct Resolver<'a> {
    pub document: &'a Document,
    pub base_dir: &'a Path,
    pub environment: &'a Environment,
    /// What an error must not quote.
    pub hidden: Vec<String>,
}

impl Resolver<'_> {
    pub fn resolve(&mut self, shape: &Shape, key: &Key, value: &Value) -> Result<Value> {
        match (value, &shape.items) {
            (Value::Object(table), _) => self.table(shape, key, table).map(Value::Object),
            (Value::Array(items), Some(shape)) => {
                items.iter().enumerate().map(|(at, item)| self.resolve(shape, &key.child(at), item)).collect()
            }
            _ => {
                let value = match value.as_str() {
                    Some(text) => self.expand(shape, key, text)?.into(),
                    None => value.clone(),
                };
                shape.fit(&value).ok_or_else(|| shape.mismatch(self.document, key, &value))
            }
        }
    }

    fn table(&mut self, shape: &Shape, key: &Key, table: &Map<String, Value>) -> Result<Map<String, Value>> {
        let mut resolved = Map::new();
        for (name, value) in table {
            let key = key.child(name);
            let child = shape.child(name).expect("unknown keys were refused when the file was read");
            let value = self.resolve(child, &key, value)?;
            // In a table of secrets, such as headers, every entry has a file form.
            let secret = name
                .strip_suffix("_file")
                .filter(|_| child.file_form || !shape.keys.contains_key(name) && child.secret);
            match (secret, value.as_str()) {
                (Some(secret), _) if table.contains_key(secret) => {
                    return Err(self
                        .document
                        .error(&key, format!("both {secret} and {name} are set"))
                        .hint("Keep one."));
                }
                (Some(secret), Some(path)) => resolved.insert(secret.to_owned(), self.secret_file(&key, path)?.into()),
                _ => resolved.insert(name.clone(), value),
            };
        }
        Ok(resolved)
    }

    fn secret_file(&mut self, key: &Key, path: &str) -> Result<String> {
        // The path stays out of the message, because people paste the secret itself here.
        let text = read_text(&self.base_dir.join(path)).map_err(|cause| {
            self.document
                .error(key, format!("could not read the file that {key} names"))
                .detail(cause)
                .hint("Give the path of a UTF-8 file that holds the secret. It is relative to the settings file.")
        })?;
        self.hidden.push(text.trim().to_owned());
        Ok(text.trim().to_owned())
    }

    /// Replaces each `${NAME}`. A variable's own text is never searched for more, and `$${` is a plain `${`.
    fn expand(&mut self, shape: &Shape, key: &Key, text: &str) -> Result<String> {
        if let Some(name) = text.strip_prefix('$').filter(|name| shape.secret && is_variable(name))
            && (self.environment)(name).is_some()
        {
            let error = self.document.error(key, format!("{key} names a variable without braces"));
            return Err(error.hint(format!("Write \"${{{name}}}\".")));
        }
        let (mut expanded, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                expanded.extend([before, "${"]);
                rest = after;
                continue;
            }
            let (name, after) = after.split_once('}').filter(|(name, _)| is_variable(name)).ok_or_else(|| {
                let error = self.document.error(key, format!("{key} has a \"${{\" that does not name a variable"));
                error.hint("Write ${NAME}, with letters, digits and underscores. For a plain \"${\", write \"$${\".")
            })?;
            let value = (self.environment)(name).ok_or_else(|| self.unset(shape, key, name))?;
            // As `echo` and Windows .env files leave them.
            let value = value.trim_end_matches(['\r', '\n']);
            expanded.extend([before, value]);
            self.hidden.push(value.to_owned());
            rest = after;
        }
        expanded.push_str(rest);
        if shape.secret || expanded.contains("://") {
            self.hidden.push(expanded.clone());
        }
        Ok(expanded)
    }

    fn unset(&self, shape: &Shape, key: &Key, name: &str) -> Error {
        let file = if shape.secret { format!(", or name a file with {}_file", key.last()) } else { String::new() };
        self.document
            .error(key, format!("{key} needs the variable {name}, which is not set"))
            .hint(format!("Run `export {name}=…` first{file}."))
    }

    pub fn deserialize<T: DeserializeOwned>(mut self, section: &Key, value: Value) -> Result<T> {
        serde_path_to_error::deserialize(value).map_err(|cause| {
            let key = cause.path().iter().fold(section.clone(), |key, segment| match segment {
                Segment::Seq { index } => key.child(index),
                Segment::Map { key: name } => key.child(name),
                Segment::Enum { .. } | Segment::Unknown => key,
            });
            self.hidden.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
            let hide = |text: String, secret: &String| text.replace(secret, "…");
            let secrets = self.hidden.iter().filter(|secret| secret.len() > 3);
            let detail = secrets.fold(cause.inner().to_string(), hide).replace("missing field", "it needs the key");
            let error = self.document.error(&key, format!("{key} is not valid")).detail(detail);
            error.hint("Correct it; `spoke schema --markdown` describes every key.")
        })
    }
}

fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
