//! One call, described apart from how it is sent.

use std::fmt;

use reqwest::Method;
use serde::Serialize;
use url::Url;

use crate::paths::Endpoint;

#[derive(Clone)]
pub struct Request {
    pub(crate) method: Method,
    pub(crate) endpoint: Endpoint,
    arguments: Vec<String>,
    query: Vec<(&'static str, String)>,
    pub(crate) body: Option<Vec<u8>>,
    pub(crate) repeatable: bool,
    pub(crate) scope: Option<String>,
}

impl Request {
    fn new(method: Method, endpoint: Endpoint, arguments: &[&str]) -> Self {
        debug_assert_eq!(endpoint.template.matches("{}").count(), arguments.len());
        let arguments = arguments.iter().map(|&argument| argument.to_owned()).collect();
        Self { method, endpoint, arguments, query: Vec::new(), body: None, repeatable: true, scope: None }
    }

    pub fn get(endpoint: Endpoint, arguments: &[&str]) -> Self {
        Self::new(Method::GET, endpoint, arguments)
    }

    pub fn post(endpoint: Endpoint, arguments: &[&str]) -> Self {
        Self::new(Method::POST, endpoint, arguments)
    }

    pub fn put(endpoint: Endpoint, arguments: &[&str]) -> Self {
        Self::new(Method::PUT, endpoint, arguments)
    }

    #[must_use]
    pub fn query(mut self, name: &'static str, value: impl fmt::Display) -> Self {
        self.query.push((name, value.to_string()));
        self
    }

    #[must_use]
    pub fn json(mut self, body: &impl Serialize) -> Self {
        self.body = Some(serde_json::to_vec(body).expect("request bodies have text keys"));
        self
    }

    /// Doing it twice would do harm. It is sent again only after an answer that proves that it was not carried out,
    /// and otherwise ends as [`Outcome::Unclear`](crate::Outcome::Unclear).
    #[must_use]
    pub fn unrepeatable(mut self) -> Self {
        self.repeatable = false;
        self
    }

    /// The scope to name if HubSpot answers 403. Its own list is often absent, or thirty names long.
    #[must_use]
    pub fn scope(mut self, scope: &str) -> Self {
        self.scope = Some(scope.to_owned());
        self
    }

    /// Arguments and values are escaped, so nothing in them can lead away from `base`.
    pub(crate) fn url(&self, base: &Url) -> Url {
        let mut url = base.clone();
        url.path_segments_mut().expect("base_url is HTTP").pop_if_empty().extend(self.segments());
        if !self.query.is_empty() {
            // Commas stay as they are: hundreds of them separate property names, and URLs have a limit.
            let escape = |value: &str| url::form_urlencoded::byte_serialize(value.as_bytes()).collect::<String>();
            let pairs = self.query.iter().map(|(name, value)| format!("{name}={}", escape(value).replace("%2C", ",")));
            url.set_query(Some(&pairs.collect::<Vec<_>>().join("&")));
        }
        url
    }

    fn segments(&self) -> impl Iterator<Item = &str> {
        let mut arguments = self.arguments.iter();
        let parts = self.endpoint.template.split('/').skip(1);
        parts.map(move |part| if part == "{}" { arguments.next().map_or("", String::as_str) } else { part })
    }
}

/// The method and path. The query and the body may hold CRM values.
impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.method)?;
        self.segments().try_for_each(|segment| write!(f, "/{segment}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::paths;

    #[test]
    fn arguments_and_values_stay_text() {
        let request = Request::get(paths::LIST_MEMBERS, &["../x?y#z"]).query("after", "a&b=c,d");
        let url = request.url(&"https://proxy.example/hubspot/".parse().unwrap());
        assert_eq!(
            url.as_str(),
            "https://proxy.example/hubspot/crm/lists/2026-09/..%2Fx%3Fy%23z/memberships?after=a%26b%3Dc,d"
        );
    }
}
