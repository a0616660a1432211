//! The settings file as a tree that remembers where each key was written.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{ErrorKind as IoKind, Read};
use std::path::Path;

use serde_json::Value;
use spoke_proto::{Error, Result};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

const MAX_FILE_BYTES: u64 = 8 << 20;

/// The way from the top of the file to a value. An item of a list is its number.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(Vec<String>);

impl Key {
    pub fn of(parts: &[&str]) -> Self {
        Self(parts.iter().map(|part| (*part).to_owned()).collect())
    }

    #[must_use]
    pub fn child(&self, part: impl ToString) -> Self {
        Self(self.0.iter().cloned().chain([part.to_string()]).collect())
    }

    pub fn parts(&self) -> &[String] {
        &self.0
    }

    pub fn last(&self) -> &str {
        self.0.last().map_or("", String::as_str)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, part) in self.0.iter().enumerate() {
            match part.parse::<usize>() {
                Ok(_) if at > 1 => write!(f, "[{part}]")?,
                _ if at > 0 => write!(f, ".{}", part.escape_debug())?,
                _ => write!(f, "{}", part.escape_debug())?,
            }
        }
        Ok(())
    }
}

/// Errors name a line and never quote it: any line may hold a secret, above all one that does not parse.
#[derive(Debug)]
pub struct Document {
    file: String,
    root: Value,
    lines: BTreeMap<Key, usize>,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self> {
        let file = path.display().to_string();
        let text = read_text(path).map_err(|cause| match cause.kind() {
            IoKind::NotFound => Error::settings(format!("there is no settings file at {file}"))
                .hint("Run `spoke init` to write one, or name yours with --config. `spoke demo` needs none."),
            IoKind::InvalidData => Error::settings(format!("{file} is not UTF-8 text"))
                .hint("Save it as UTF-8. Windows offers UTF-16 under the name \"Unicode\", and Latin-1 as \"ANSI\"."),
            _ => Error::settings(format!("could not read {file}"))
                .detail(cause)
                .hint("Name a readable settings file with --config."),
        })?;
        Self::parse(&file, &text)
    }

    pub fn parse(file: &str, text: &str) -> Result<Self> {
        // SQL then has the same text, and so the same identity, whichever system saved the file.
        let text = text.replace("\r\n", "\n");
        let starts: Vec<usize> = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        let table = DeTable::parse(&text).map_err(|cause| {
            let at = cause.span().map_or(0, |span| text.floor_char_boundary(span.start));
            let line = starts.partition_point(|start| *start <= at);
            let column = text[starts[line - 1]..at].chars().count() + 1;
            Error::settings(format!("{file}:{line}:{column}: this is not valid TOML"))
                .detail(cause.message())
                .hint(syntax_hint(text[starts[line - 1]..].split('\n').next().unwrap_or_default()))
        })?;
        let mut document = Self { file: file.to_owned(), root: Value::Null, lines: BTreeMap::new() };
        let root = Spanned::new(table.span(), DeValue::Table(table.into_inner()));
        document.root = document.convert(&Key::default(), &root, &starts)?;
        Ok(document)
    }

    fn convert(&mut self, key: &Key, value: &Spanned<DeValue>, starts: &[usize]) -> Result<Value> {
        let mut child = |part: &str, at: usize, value| {
            let key = key.child(part);
            self.lines.insert(key.clone(), starts.partition_point(|start| *start <= at));
            self.convert(&key, value, starts)
        };
        let converted = match value.get_ref() {
            DeValue::String(text) => Some(text.as_ref().into()),
            DeValue::Boolean(flag) => Some((*flag).into()),
            DeValue::Datetime(time) => Some(time.to_string().into()),
            DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix()).ok().map(Value::from),
            DeValue::Float(number) => {
                number.as_str().parse().ok().and_then(serde_json::Number::from_f64).map(Value::from)
            }
            DeValue::Array(items) => {
                let items = items.iter().enumerate().map(|(at, item)| child(&at.to_string(), item.span().start, item));
                Some(items.collect::<Result<_>>()?)
            }
            DeValue::Table(table) => {
                let entries = table.iter().map(|(name, value)| {
                    Ok((name.get_ref().to_string(), child(name.get_ref(), name.span().start, value)?))
                });
                Some(Value::Object(entries.collect::<Result<_>>()?))
            }
        };
        converted.ok_or_else(|| self.error(key, format!("{key} is out of range")).hint("Write a smaller number."))
    }

    pub fn root(&self) -> &Value {
        &self.root
    }

    pub fn get(&self, key: &Key) -> Option<&Value> {
        key.0.iter().try_fold(&self.root, |value, part| value.get(part))
    }

    /// The line of a key, or of the nearest table above it that is written.
    pub fn line(&self, key: &Key) -> Option<usize> {
        (1..=key.0.len()).rev().find_map(|depth| self.lines.get(&Key(key.0[..depth].to_vec()))).copied()
    }

    /// `spoke.toml:4: message`.
    pub fn error(&self, key: &Key, message: impl fmt::Display) -> Error {
        match self.line(key) {
            Some(line) => Error::settings(format!("{}:{line}: {message}", self.file)),
            None => Error::settings(format!("{}: {message}", self.file)),
        }
    }
}

/// A small UTF-8 file, without its byte order mark.
pub fn read_text(path: &Path) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(std::io::Error::other(format!("it is larger than {} MB", MAX_FILE_BYTES >> 20)));
    }
    // UTF-16 without a mark passes for UTF-8 with a zero after every letter.
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or(IoKind::InvalidData)?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn syntax_hint(line: &str) -> &'static str {
    if line.contains(['“', '”', '‘', '’']) {
        "The line has curly quotes, as word processors write them. Use straight ones."
    } else if line.contains(|c: char| (c.is_whitespace() && !c.is_ascii()) || matches!(c, '\u{200b}' | '\u{feff}')) {
        "The line has a no-break or invisible space, as pasting from a web page leaves. Type it again."
    } else if line.starts_with("```") {
        "The line is a Markdown code fence, copied along with the example. Remove it."
    } else if line.contains('\r') {
        "The lines end in a carriage return alone. Save the file with Unix or Windows line endings."
    } else if line.contains('\\') {
        "In double quotes a backslash starts an escape. Put a Windows path in single quotes."
    } else {
        "A setting is written once, as key = \"value\", under a [section]. Text needs quotes."
    }
}
