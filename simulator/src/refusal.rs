//! An error as HubSpot words it.

use std::fmt;

use serde_json::{Value, json};

pub(crate) type Result<T, E = Refusal> = std::result::Result<T, E>;

#[derive(Debug)]
pub(crate) struct Refusal {
    pub status: u16,
    /// A JSON object, or null where HubSpot answers with an HTML page.
    pub body: Value,
}

impl Refusal {
    pub fn html(status: u16) -> Self {
        Self { status, body: Value::Null }
    }

    /// An error with no category.
    pub fn bare(status: u16, message: impl Into<String>) -> Self {
        Self { status, body: json!({ "status": "error", "message": message.into() }) }
    }

    pub fn new(status: u16, category: &str, message: impl Into<String>) -> Self {
        Self::bare(status, message).with("category", category)
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(400, "VALIDATION_ERROR", message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(404, "OBJECT_NOT_FOUND", message)
    }

    pub fn missing_scopes(any_of: &[String]) -> Self {
        let error = json!({
            "message": "One or more of the following scopes are required.",
            "context": { "requiredGranularScopes": any_of },
        });
        Self::new(403, "MISSING_SCOPES", "This app hasn't been granted all required scopes to make this call.")
            .with("errors", json!([error]))
            .with("links", json!({ "scopes": "https://developers.hubspot.com/scopes" }))
    }

    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.body[key] = value.into();
        self
    }

    pub fn context<T: ToString>(mut self, key: &str, values: impl IntoIterator<Item = T>) -> Self {
        self.body["context"][key] = values.into_iter().map(|value| value.to_string()).collect();
        self
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} {}", self.status, self.body["message"].as_str().unwrap_or("(an HTML page)"))
    }
}
