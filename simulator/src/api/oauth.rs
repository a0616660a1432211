//! OAuth for one app, whose consent page agrees at once.

use std::collections::HashMap;

use serde_json::json;
use url::{Url, form_urlencoded};

use super::{Call, Reply};
use crate::auth::{CLIENT_ID, CLIENT_SECRET, Scopes};
use crate::refusal::{Refusal, Result};
use crate::world::World;

fn refusal(http_status: u16, error: &str, status: &str, message: &str) -> Refusal {
    Refusal::bare(http_status, message).with("status", status).with("error", error).with("error_description", message)
}

pub(super) fn authorize(world: &mut World, call: &Call) -> Result<Reply> {
    let redirect = call.param("redirect_uri").unwrap_or_default();
    let scopes = |name| call.param(name).unwrap_or_default().split_whitespace().map(String::from);
    let mut consent: Scopes = scopes("scope").collect();
    let acceptable =
        call.param("client_id") == Some(CLIENT_ID) && !consent.is_empty() && consent.is_subset(&world.auth.scopes);
    let mut location = Url::parse(redirect).ok().filter(|_| acceptable).ok_or(Refusal::html(400))?;
    consent.extend(scopes(if world.crm.switches.optional_scopes_plural {
        "optional_scopes"
    } else {
        "optional_scope"
    }));

    let code = world.auth.mint("code");
    location
        .query_pairs_mut()
        .append_pair("code", &code)
        .extend_pairs(call.param("state").map(|state| ("state", state)));
    world.auth.codes.insert(code, (Some(consent), redirect.into()));
    Ok(Reply::empty(302).header("location", location))
}

/// A form from the app, whose id and secret are checked.
struct Form(HashMap<String, String>);

impl Form {
    fn new(call: &Call) -> Result<Self> {
        if !call.content_type.starts_with("application/x-www-form-urlencoded") {
            return Err(Refusal::html(415));
        }
        let form = Self(form_urlencoded::parse(&call.body).into_owned().collect());
        match (form.get("client_id"), form.get("client_secret")) {
            (CLIENT_ID, CLIENT_SECRET) => Ok(form),
            (CLIENT_ID, _) => {
                Err(refusal(400, "invalid_client", "BAD_CLIENT_SECRET", "missing or invalid client secret"))
            }
            _ => Err(refusal(400, "invalid_client", "BAD_CLIENT_ID", "missing or unknown client id")),
        }
    }

    fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }
}

pub(super) fn token(world: &mut World, call: &Call) -> Result<Reply> {
    let (form, auth, switches) = (Form::new(call)?, &mut world.auth, world.crm.switches);
    let (consent, refresh_token) = match form.get("grant_type") {
        "authorization_code" => {
            let unknown = || refusal(400, "invalid_grant", "BAD_AUTH_CODE", "missing or unknown auth code");
            let (consent, redirect) = auth.codes.remove(form.get("code")).ok_or_else(unknown)?;
            if redirect != form.get("redirect_uri") {
                return Err(refusal(400, "invalid_grant", "BAD_REDIRECT_URI", "redirect_uri does not match"));
            }
            (consent, auth.mint("refresh"))
        }
        "refresh_token" => {
            let (old, status) = (form.get("refresh_token"), if switches.bad_refresh_token_is_401 { 401 } else { 400 });
            let unknown = || refusal(status, "invalid_grant", "BAD_REFRESH_TOKEN", "missing or invalid refresh token");
            let consent = auth.refresh_tokens.remove(old).ok_or_else(unknown)?;
            (consent, if switches.refresh_token_rotates { auth.mint("refresh") } else { old.into() })
        }
        _ => return Err(refusal(400, "unsupported_grant_type", "BAD_GRANT_TYPE", "missing or unknown grant type")),
    };
    let access_token = auth.mint("access");
    let reply = Reply::json(&json!({
        "token_type": "bearer",
        "access_token": access_token,
        "refresh_token": refresh_token,
        "expires_in": auth.lifetime.as_secs(),
        "hub_id": world.config.account_id,
        "scopes": auth.granted(&consent),
    }));
    auth.access_tokens.insert(access_token, (consent.clone(), world.crm.now + auth.lifetime.as_millis() as i64));
    auth.refresh_tokens.insert(refresh_token, consent);
    Ok(reply)
}

pub(super) fn introspect(world: &mut World, call: &Call) -> Result<Reply> {
    let (form, auth) = (Form::new(call)?, &world.auth);
    let access = auth.access_tokens.get(form.get("token")).filter(|(_, expires)| world.crm.now < *expires);
    Ok(Reply::json(&match access.map(|(consent, _)| consent).or(auth.refresh_tokens.get(form.get("token"))) {
        Some(consent) => json!({ "active": true, "hub_id": world.config.account_id, "scopes": auth.granted(consent) }),
        None => json!({ "active": false }),
    }))
}

pub(super) fn revoke(world: &mut World, call: &Call) -> Result<Reply> {
    let form = Form::new(call)?;
    world.auth.refresh_tokens.remove(form.get("token"));
    world.auth.access_tokens.remove(form.get("token"));
    Ok(Reply::empty(200))
}
