//! The `[hubspot]` section.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use spoke_proto::settings::{Interval, Secret};
use spoke_proto::{Error, Result};
use url::{Host, Url};

use crate::wire;

/// The HubSpot account, and how much of its API limits Spoke may use.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HubSpotSettings {
    /// A service key or a private app's token. For OAuth, set `client_id` and `client_secret` instead.
    pub token: Option<Secret>,
    /// A file that holds the token. It may be replaced while Spoke runs.
    pub token_file: Option<PathBuf>,
    /// The OAuth app's client id.
    pub client_id: Option<String>,
    /// The OAuth app's client secret.
    pub client_secret: Option<Secret>,
    /// The OAuth refresh token. Leave it out to use the one that `spoke login` stored.
    pub refresh_token: Option<Secret>,
    /// The page where `spoke login` sends you to give consent.
    pub consent_url: String,
    /// Refuse a token for any other account.
    #[serde(deserialize_with = "wire::optional_text")]
    #[schemars(with = "Option<String>")]
    pub account_id: Option<String>,
    /// The only address that the token is sent to. Plain HTTP is allowed for loopback alone.
    pub base_url: String,
    /// The part of the account's daily calls that this pipeline may use: above 0, and at most 1.
    pub daily_share: f64,
    /// The most calls in one of the account's days. It takes the place of `daily_share`.
    pub daily_calls: Option<u64>,
    /// The most calls in any ten seconds, to stay further below the limit that HubSpot reports.
    pub calls_per_ten_seconds: Option<u32>,
    /// The most searches in any second. All apps on an account share five.
    pub searches_per_second: u32,
    /// How long one call may take before it is given up and tried again.
    pub timeout: Interval,
    /// How calls are tried again after a rate limit, an outage or a broken reply.
    pub retry: RetrySettings,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RetrySettings {
    /// How often `run --once` and other commands try a call. A running service never gives up.
    pub attempts: u32,
    /// The first pause. Each later one doubles, and a random part is added.
    pub min_delay: Interval,
    /// Pauses stop doubling here.
    pub max_delay: Interval,
}

impl Default for HubSpotSettings {
    fn default() -> Self {
        Self {
            token: None,
            token_file: None,
            client_id: None,
            client_secret: None,
            refresh_token: None,
            consent_url: "https://app.hubspot.com/oauth/authorize".to_owned(),
            account_id: None,
            base_url: "https://api.hubapi.com".to_owned(),
            daily_share: 0.25,
            daily_calls: None,
            calls_per_ten_seconds: None,
            searches_per_second: 4,
            timeout: Interval::seconds(110),
            retry: RetrySettings::default(),
        }
    }
}

impl Default for RetrySettings {
    fn default() -> Self {
        let min_delay = Interval(std::time::Duration::from_millis(250));
        Self { attempts: 7, min_delay, max_delay: Interval::seconds(30) }
    }
}

impl HubSpotSettings {
    /// A static token for the account at `base_url`, with every other key at its default.
    pub fn with_token(base_url: &str, token: &str) -> Self {
        Self { base_url: base_url.to_owned(), token: Some(Secret::new(token)), ..Self::default() }
    }

    pub(crate) fn check_limits(&self) -> Result<()> {
        if !(self.daily_share > 0.0 && self.daily_share <= 1.0) {
            return Err(Error::settings("hubspot.daily_share must be above 0 and at most 1")
                .hint("For a quarter of the account's calls, write 0.25."));
        }
        let zeros = [
            ("daily_calls", self.daily_calls == Some(0)),
            ("calls_per_ten_seconds", self.calls_per_ten_seconds == Some(0)),
            ("searches_per_second", self.searches_per_second == 0),
            ("timeout", self.timeout.0.is_zero()),
            ("retry.attempts", self.retry.attempts == 0),
            ("retry.min_delay", self.retry.min_delay.0.is_zero()),
            ("retry.max_delay", self.retry.max_delay.0.is_zero()),
        ];
        zeros.into_iter().find(|(_, is_zero)| *is_zero).map_or(Ok(()), |(key, _)| {
            Err(Error::settings(format!("hubspot.{key} must be above 0")).hint("Leave it out to use the default."))
        })
    }
}

/// Reads an address that secrets will be sent to. Errors do not quote it, since it may hold a password.
pub(crate) fn safe_url(key: &str, text: &str) -> Result<Url> {
    let refuse = |why: &str| {
        Error::settings(format!("hubspot.{key} {why}")).hint("Write it as https://host, or leave it out for HubSpot's.")
    };
    let url = Url::parse(text.trim()).map_err(|cause| refuse("is not a URL").detail(cause))?;
    if !(url.scheme() == "https" || url.scheme() == "http" && is_loopback(&url)) {
        return Err(refuse("must use https, since the token would otherwise cross the network unencrypted"));
    }
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
        return Err(refuse("must not hold a user, a password, a query or a fragment"));
    }
    Ok(url)
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_for_loopback_only() {
        for good in ["https://api-eu1.hubapi.com", "http://127.0.0.1:1/", "http://localhost:1", " http://[::1]:1\n"] {
            assert!(safe_url("base_url", good).is_ok(), "{good}");
        }
        for bad in ["http://a.example", "http://localhost.example", "api.hubapi.com", "https://me:hunter2@a.example"] {
            let error = safe_url("base_url", bad).unwrap_err();
            assert!(!error.to_string().contains("hunter2"));
        }
    }

    #[test]
    fn a_share_given_in_percent_is_refused() {
        let settings = HubSpotSettings { daily_share: 25.0, ..HubSpotSettings::default() };
        assert!(settings.check_limits().unwrap_err().message.contains("daily_share"));
    }
}
