//! Tokens and scopes.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use crate::clock;
use crate::crm::catalog;
use crate::crm::table::Table;
use crate::refusal::{Refusal, Result};

/// The simulated OAuth app's id.
pub const CLIENT_ID: &str = "simulated-client-id";
/// The simulated OAuth app's secret.
pub const CLIENT_SECRET: &str = "simulated-client-secret";

const OTHER_SCOPES: [&str; 12] = [
    "oauth",
    "crm.objects.owners.read",
    "crm.lists.read",
    "crm.lists.write",
    "sales-email-read",
    "content",
    "forms",
    "automation",
    "marketing.campaigns.read",
    "analytics.behavioral_events.send",
    "behavioral_events.event_definitions.read_write",
    "timeline",
];

pub(crate) type Scopes = BTreeSet<String>;

/// What someone agreed to on the consent page. `None` is all that the account allows.
pub(crate) type Consent = Option<Scopes>;

pub(crate) struct Auth {
    pub static_token: String,
    pub scopes: Scopes,
    /// With the time at which each expires.
    pub access_tokens: HashMap<String, (Consent, i64)>,
    pub refresh_tokens: HashMap<String, Consent>,
    /// With the redirect address that each was issued for.
    pub codes: HashMap<String, (Consent, String)>,
    pub lifetime: Duration,
    issued: u64,
}

/// Who is calling.
#[derive(Default)]
pub(crate) struct Caller {
    pub oauth: bool,
    pub consent: Consent,
}

impl Auth {
    pub fn new(static_token: String) -> Self {
        let mut scopes: Scopes = OTHER_SCOPES.map(String::from).into();
        for object in catalog::standard().iter().map(|kind| kind.scope).chain(["custom"]) {
            for access in ["read", "write"] {
                scopes.insert(format!("crm.schemas.{object}.{access}"));
                for level in ["", "sensitive.", "highly_sensitive."] {
                    scopes.insert(format!("crm.objects.{object}.{level}{access}"));
                }
            }
        }
        let (access_tokens, refresh_tokens, codes) = Default::default();
        Self {
            static_token,
            scopes,
            access_tokens,
            refresh_tokens,
            codes,
            lifetime: Duration::from_secs(1800),
            issued: 0,
        }
    }

    pub fn mint(&mut self, kind: &str) -> String {
        self.issued += 1;
        format!("simulated-{kind}-{:06}", self.issued)
    }

    pub fn expire_access_tokens(&mut self, now: i64) {
        self.access_tokens.values_mut().for_each(|(_, expires)| *expires = now.min(*expires));
    }

    pub fn identify(&self, authorization: Option<&str>, now: i64) -> Result<Caller> {
        let token = authorization.and_then(|header| header.strip_prefix("Bearer "));
        if token == Some(&self.static_token) {
            return Ok(Caller::default());
        }
        match token.and_then(|token| self.access_tokens.get(token)) {
            Some((consent, expires)) if now < *expires => Ok(Caller { oauth: true, consent: consent.clone() }),
            Some((_, expires)) => {
                let refusal =
                    Refusal::new(401, "EXPIRED_AUTHENTICATION", "The OAuth token used to make this call expired.");
                Err(refusal.context("expire time", [clock::iso(*expires)]))
            }
            None => Err(Refusal::new(401, "INVALID_AUTHENTICATION", "Authentication credentials not found.")),
        }
    }

    pub fn granted(&self, consent: &Consent) -> Vec<&String> {
        self.scopes.iter().filter(|scope| consent.as_ref().is_none_or(|agreed| agreed.contains(*scope))).collect()
    }

    pub fn require(&self, caller: &Caller, any_of: &[String]) -> Result<()> {
        let held = |scope: &String| {
            // Error bodies add this suffix to the sensitive scopes.
            let scope = scope.trim_end_matches(".v2");
            self.scopes.contains(scope) && caller.consent.as_ref().is_none_or(|agreed| agreed.contains(scope))
        };
        if any_of.iter().any(held) { Ok(()) } else { Err(Refusal::missing_scopes(any_of)) }
    }

    /// `access` is `read` or `write`.
    pub fn require_object(&self, caller: &Caller, table: &Table, access: &str) -> Result<()> {
        let mut any_of = vec![format!("crm.objects.{}.{access}", table.kind.scope)];
        if table.kind.is("tickets") {
            any_of.push("tickets".into());
        }
        if !table.subscribed {
            return Err(Refusal::missing_scopes(&any_of));
        }
        self.require(caller, &any_of)?;
        if table.kind.is("emails") { self.require(caller, &["sales-email-read".into()]) } else { Ok(()) }
    }
}
