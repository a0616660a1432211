//! What HubSpot's answers mean.

use std::collections::BTreeMap;

use reqwest::Method;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use spoke_proto::{Error, ErrorKind, Result};

use crate::{Request, wire};

/// How a call ended, once retries are over.
#[derive(Debug)]
pub enum Outcome<T> {
    Done(T),
    /// A 4xx that trying again will not change. A refused token or scope is an `Err` instead.
    Refused(Box<Refusal>),
    /// An [unrepeatable](Request::unrepeatable) call may or may not have been carried out. Read back to find out.
    Unclear(Error),
}

impl<T> Outcome<T> {
    pub fn into_result(self) -> Result<T> {
        match self {
            Self::Done(value) => Ok(value),
            Self::Refused(refusal) => Err(refusal.error),
            Self::Unclear(error) => Err(error),
        }
    }
}

#[derive(Debug)]
pub struct Refusal {
    pub status: u16,
    /// Empty if the body was not JSON. It may quote CRM values, so it must not be logged.
    pub body: ApiError,
    /// Safe to log. `Denied` for a 404, otherwise `Refused`.
    pub error: Error,
}

/// An error body, or one entry of a 207's `errors`. HubSpot promises none of the fields.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ApiError {
    #[serde(deserialize_with = "wire::or_default")]
    pub message: String,
    pub category: Option<String>,
    #[serde(deserialize_with = "sub_category")]
    pub sub_category: Option<String>,
    pub code: Option<String>,
    pub policy_name: Option<String>,
    pub correlation_id: Option<String>,
    #[serde(deserialize_with = "context")]
    pub context: BTreeMap<String, Vec<String>>,
    #[serde(deserialize_with = "wire::or_default")]
    pub errors: Vec<ApiError>,
}

fn plain(value: Value) -> String {
    if let Value::String(text) = value { text } else { value.to_string() }
}

fn sub_category<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Option::deserialize(deserializer)?.map(plain))
}

fn context<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, Vec<String>>, D::Error> {
    let entries: BTreeMap<String, Value> = wire::or_default(deserializer)?;
    let list = |value| if let Value::Array(values) = value { values } else { vec![value] };
    Ok(entries.into_iter().map(|(key, value)| (key, list(value).into_iter().map(plain).collect())).collect())
}

impl ApiError {
    /// The values under a key of `context`, such as `ids`.
    pub fn values(&self, key: &str) -> &[String] {
        self.context.get(key).map_or(&[], Vec::as_slice)
    }

    pub fn is_not_found(&self) -> bool {
        self.category.as_deref() == Some("OBJECT_NOT_FOUND")
    }

    /// The status and codes. The message is quoted only where the request sent no CRM values for it to repeat.
    pub(crate) fn summary(&self, status: u16, request: &Request) -> String {
        let code = self.policy_name.as_ref().or(self.category.as_ref());
        let mut summary = format!("HubSpot answered {status}");
        summary.extend(code.map(|code| format!(" {code}")));
        if request.method == Method::GET && status != 401 && !self.message.is_empty() {
            summary += &format!(": {:?}", &self.message[..self.message.floor_char_boundary(300)]);
        }
        summary.extend(self.correlation_id.as_ref().map(|id| format!(" (correlation id {id})")));
        summary
    }

    pub(crate) fn forbidden(&self, request: &Request) -> Error {
        let entries = std::iter::once(self).chain(&self.errors);
        let offered: Vec<_> = entries.flat_map(|entry| entry.values("requiredGranularScopes")).cloned().collect();
        // A short list that lacks the usual scope is about something else, such as a sensitive property.
        let scope = match &request.scope {
            Some(scope) if offered.is_empty() || offered.len() > 4 || offered.contains(scope) => scope.clone(),
            _ if offered.is_empty() => "that this call needs".to_owned(),
            Some(scope) => format!("{scope} and, for this call, {}", offered.join(" or ")),
            None => offered.join(" or "),
        };
        Error::new(ErrorKind::Denied, format!("the token may not call {request}"))
            .detail(format!("HubSpot answered 403, so it lacks the scope {scope}, or the account lacks the feature"))
            .hint(format!("In HubSpot, give the token the scope {scope}."))
    }

    pub(crate) fn into_refusal(self, status: u16, request: &Request) -> Refusal {
        let kind = if status == 404 { ErrorKind::Denied } else { ErrorKind::Refused };
        let error = Error::new(kind, format!("{request} was refused")).detail(self.summary(status, request));
        Refusal { status, body: self, error }
    }
}
