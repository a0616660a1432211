//! Errors that point into the SQL.

use std::fmt;
use std::ops::Range;

use spoke_proto::Error;
use sqlparser::tokenizer::{Location, Span};

/// How much of a long line to show on each side of the fault.
const CONTEXT_CHARS: usize = 60;

/// What is wrong with a query.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SqlError {
    pub message: String,
    pub hint: Option<String>,
    /// Bytes of the SQL.
    pub span: Option<Range<usize>>,
    /// The query names a stream that does not exist, or not yet.
    pub unknown_stream: bool,
}

impl SqlError {
    /// A settings error whose detail shows the line and marks the place.
    pub fn into_error(self, sql: &str) -> Error {
        let mut error = Error::settings(self.message);
        error.hint = self.hint;
        error.detail = self.span.and_then(|span| {
            let (before, marked, after) = (sql.get(..span.start)?, sql.get(span.clone())?, sql.get(span.end..)?);
            let lead: Vec<char> = before.rsplit('\n').next()?.replace('\t', " ").chars().collect();
            let column = lead.len() + 1;
            let lead = String::from_iter(&lead[lead.len().saturating_sub(CONTEXT_CHARS)..]);
            let width = marked.lines().next().unwrap_or_default().chars().count().clamp(1, CONTEXT_CHARS);
            let rest = marked.chars().chain(after.chars()).take_while(|c| !matches!(c, '\n' | '\r'));
            Some(format!(
                "at line {}, column {column} of the SQL\n  {lead}{}\n  {}{}",
                before.matches('\n').count() + 1,
                String::from_iter(rest.take(width + CONTEXT_CHARS)),
                " ".repeat(lead.chars().count()),
                "^".repeat(width),
            ))
        });
        error
    }
}

impl fmt::Display for SqlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for SqlError {}

pub type Checked<T> = Result<T, Box<Fault>>;

/// An [`SqlError`] whose place is still in the parser's lines and columns.
#[derive(Clone, Debug)]
pub struct Fault {
    message: String,
    hint: Option<String>,
    span: Span,
    pub unknown_stream: bool,
}

pub fn fault(span: Span, message: impl Into<String>) -> Box<Fault> {
    Box::new(Fault { message: message.into(), hint: None, span, unknown_stream: false })
}

pub fn unsupported(span: Span, what: &str) -> Box<Fault> {
    fault(span, format!("{what} is not supported")).hint("docs/queries.md lists the SQL that Spoke runs.")
}

impl Fault {
    pub fn hint(mut self: Box<Self>, hint: impl Into<String>) -> Box<Self> {
        self.hint = Some(hint.into());
        self
    }

    pub fn locate(self, sql: &str) -> SqlError {
        let span =
            offset(sql, self.span.start).map(|start| start..offset(sql, self.span.end).unwrap_or(start).max(start));
        SqlError { message: self.message, hint: self.hint, span, unknown_stream: self.unknown_stream }
    }
}

fn offset(sql: &str, at: Location) -> Option<usize> {
    let line_start: usize = sql.split_inclusive('\n').take(at.line.checked_sub(1)? as usize).map(str::len).sum();
    let column = sql[line_start..].char_indices().nth(at.column.checked_sub(1)? as usize);
    Some(column.map_or(sql.len(), |(within, _)| line_start + within))
}
