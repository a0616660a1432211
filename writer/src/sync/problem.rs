//! Why a row is set aside.

use spoke_hubspot::write::Rejection;

/// The row's record, or the other end of its link, may yet be created, so these are tried again sooner.
pub const NO_MATCH: &str = "no_match";
pub const LINK_WAITING: &str = "link_waiting";
/// The row left its stream and its record was left alone.
pub const REVIEW: &str = "review";
pub const ERASED: &str = "erased";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub code: String,
    pub reason: String,
    pub column: Option<String>,
    pub value: Option<String>,
}

impl Problem {
    pub fn new(code: &str, reason: impl Into<String>) -> Self {
        Self { code: code.to_owned(), reason: reason.into(), column: None, value: None }
    }

    #[must_use]
    pub fn at(self, column: Option<&str>, value: Option<impl ToString>) -> Self {
        Self { column: column.map(str::to_owned), value: value.map(|value| value.to_string()), ..self }
    }

    pub fn is_erasure(&self) -> bool {
        self.code == ERASED
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.code.as_str(), NO_MATCH | LINK_WAITING)
    }
}

impl From<Rejection> for Problem {
    fn from(rejection: Rejection) -> Self {
        Self::new(&rejection.code, format!("HubSpot refused it: {}", rejection.message))
    }
}
