//! The one error type: a kind that says what to do, and words that say why.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the caller should do about an error. Match on this, never on the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// The settings or the command line are wrong: exit status 2.
    Settings,
    /// An outage or a lock. The same thing may work later.
    Transient,
    /// One thing is forbidden or absent, such as an object without its scope. The rest can go on.
    Denied,
    /// The other side refuses these rows. Set them aside and go on.
    Refused,
    /// A newer instance has taken over. Exit without writing.
    Fenced,
    /// A position is no longer in the log, because of retention or a recreated topic.
    OutOfRange,
    /// Stop for a person.
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub kind: ErrorKind,
    /// What could not be done.
    pub message: String,
    /// Why.
    pub detail: Option<String>,
    /// The next step.
    pub hint: Option<String>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), detail: None, hint: None }
    }

    pub fn settings(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Settings, message)
    }

    pub fn transient(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Transient, message)
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    #[must_use]
    pub fn detail(mut self, detail: impl fmt::Display) -> Self {
        self.detail = Some(detail.to_string());
        self
    }

    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// Says what was being done. The old message becomes part of the detail; kind and hint stay.
    #[must_use]
    pub fn during(self, message: impl Into<String>) -> Self {
        let detail = match self.detail {
            Some(detail) => format!("{}: {detail}", self.message),
            None => self.message,
        };
        Self { kind: self.kind, message: message.into(), detail: Some(detail), hint: self.hint }
    }

    pub fn is(&self, kind: ErrorKind) -> bool {
        self.kind == kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if let Some(detail) = &self.detail {
            write!(f, ": {detail}")?;
        }
        if let Some(hint) = &self.hint {
            write!(f, " (hint: {hint})")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

/// Turns a library's error into ours, with its text as the detail.
pub trait Context<T>: Sized {
    fn or_kind(self, kind: ErrorKind, message: &str) -> Result<T>;

    fn or_failed(self, message: &str) -> Result<T> {
        self.or_kind(ErrorKind::Failed, message)
    }

    fn or_transient(self, message: &str) -> Result<T> {
        self.or_kind(ErrorKind::Transient, message)
    }
}

impl<T, E: fmt::Display> Context<T> for Result<T, E> {
    fn or_kind(self, kind: ErrorKind, message: &str) -> Result<T> {
        self.map_err(|cause| Error::new(kind, message).detail(cause))
    }
}
