//! OAuth 2.0: access tokens, renewed ahead of time and once for all calls, and the refresh token's file.

use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use spoke_proto::settings::Secret;
use spoke_proto::{Context, Error, ErrorKind, Result, stored};
use tokio::sync::Mutex;

use crate::auth::Token;
use crate::clock::Clock;
use crate::transport::Transport;
use crate::{ClientOptions, HubSpotSettings, Request, paths};

const FILE_NAME: &str = "hubspot-oauth.json";
/// How long a token that is due for renewal stays in use after a renewal failed.
const RENEW_AGAIN_MS: i64 = 10_000;

/// The OAuth app, and its file.
pub(crate) struct App {
    pub client_id: String,
    client_secret: Secret,
    configured: Option<Secret>,
    folder: PathBuf,
    transport: Transport,
}

#[derive(Deserialize)]
pub(crate) struct Grant {
    access_token: Secret,
    pub refresh_token: Option<Secret>,
    expires_in: u32,
    #[serde(default, deserialize_with = "crate::wire::optional_text")]
    pub hub_id: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Kept {
    /// A digest of the settings that the token descends from. When they change, they win over the file.
    origin: String,
    refresh_token: String,
}

impl App {
    pub fn new(settings: &HubSpotSettings, options: &ClientOptions, transport: Transport) -> Result<Self> {
        let (Some(client_id), Some(client_secret)) = (&settings.client_id, settings.client_secret.clone()) else {
            return Err(Error::settings("OAuth needs both hubspot.client_id and hubspot.client_secret")
                .hint("Copy them from the app's Auth page in HubSpot."));
        };
        let (configured, folder) = (settings.refresh_token.clone(), options.state_dir.clone());
        Ok(Self { client_id: client_id.trim().to_owned(), client_secret, configured, folder, transport })
    }

    /// Calls the token endpoint, once.
    pub async fn exchange(&self, fields: &[(&str, &str)], clock: &Clock) -> Result<Grant> {
        let app = [("client_id", self.client_id.as_str()), ("client_secret", self.client_secret.expose())];
        let prepared = self.transport.prepare(&Request::post(paths::OAUTH_TOKEN, &[])).form(&[&app, fields].concat());
        let reply = self.transport.send(prepared).await.map_err(|lost| lost.error)?;
        if let Some(date_ms) = reply.date_ms() {
            clock.observe(date_ms, reply.sent);
        }
        let (status, body) = (reply.status(), reply.body().await?);
        match status {
            200..300 => body.parse(|text| serde_json::from_str(text)),
            408 | 423 | 429 | 477 | 500.. => {
                Err(Error::transient("could not renew the OAuth token").detail(format!("HubSpot answered {status}")))
            }
            _ => {
                // Only the codes: a description may repeat what was sent.
                let body: serde_json::Value = body.parse(|text| serde_json::from_str(text)).unwrap_or_default();
                let code = body["status"].as_str().or(body["error"].as_str()).unwrap_or_default();
                Err(Error::failed("HubSpot refused the OAuth credentials")
                    .detail(format!("it answered {status} {code}").trim_end())
                    .hint("Check hubspot.client_id and client_secret, then run `spoke login`."))
            }
        }
    }

    pub fn file(&self) -> PathBuf {
        self.folder.join(FILE_NAME)
    }

    /// The file appears whole or not at all, and only its owner can read it.
    pub fn keep(&self, refresh_token: &Secret) -> Result<()> {
        let kept = Kept { origin: self.origin(), refresh_token: refresh_token.expose().to_owned() };
        let write = || -> std::io::Result<()> {
            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(&stored::to_json(&kept))?;
            file.as_file().sync_all()?;
            file.persist(self.file())?;
            Ok(())
        };
        write().or_failed(&format!("could not keep the refresh token in {}", self.file().display()))
    }

    fn kept(&self) -> Result<Option<Secret>> {
        let failure = format!("could not read {}", self.file().display());
        let bytes = match std::fs::read(self.file()) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            read => read.or_failed(&failure)?,
        };
        let kept: Kept = stored::from_json(&bytes).map_err(|cause| cause.during(failure))?;
        Ok((kept.origin == self.origin()).then(|| Secret::new(&kept.refresh_token)))
    }

    fn origin(&self) -> String {
        let configured = self.configured.as_ref().map_or("", Secret::expose);
        hex::encode(Sha256::digest(format!("{}\n{configured}", self.client_id)))
    }
}

pub(crate) struct Session(Arc<Mutex<Renewal>>);

struct Renewal {
    app: App,
    clock: Arc<Clock>,
    refresh_token: Secret,
    /// It was rotated, and the file could not be written: this process has the only copy.
    unkept: bool,
    access: Option<Access>,
}

struct Access {
    token: Arc<Token>,
    renew_ms: i64,
    expires_ms: i64,
}

impl Session {
    pub fn new(app: App, clock: Arc<Clock>) -> Result<Self> {
        let refresh_token = app.kept()?.or_else(|| app.configured.clone()).ok_or_else(|| {
            Error::settings("there is no OAuth refresh token").hint("Run `spoke login`, or set hubspot.refresh_token.")
        })?;
        Ok(Self(Arc::new(Mutex::new(Renewal { app, clock, refresh_token, unkept: false, access: None }))))
    }

    pub async fn token(&self) -> Result<Arc<Token>> {
        let mut renewal = self.0.clone().lock_owned().await;
        renewal.unkept = renewal.unkept && renewal.app.keep(&renewal.refresh_token).is_err();
        if let Some(access) = renewal.access.as_ref().filter(|access| renewal.clock.now_ms() < access.renew_ms) {
            return Ok(access.token.clone());
        }
        // In a task of its own: a caller that gave up halfway would lose a rotated refresh token.
        tokio::spawn(async move { renewal.renew().await }).await.or_transient("the OAuth renewal was cut short")?
    }

    /// Many calls may be refused with one token. Only the first of them causes a renewal.
    pub async fn discard(&self, token: &Arc<Token>) {
        self.0.lock().await.access.take_if(|access| Arc::ptr_eq(&access.token, token));
    }
}

impl Renewal {
    async fn renew(&mut self) -> Result<Arc<Token>> {
        let grant = match self.grant().await {
            Ok(grant) => grant,
            Err(error) => {
                let now_ms = self.clock.now_ms();
                let access = self.access.as_mut().filter(|access| now_ms + RENEW_AGAIN_MS < access.expires_ms);
                let access = access.filter(|_| error.is(ErrorKind::Transient)).ok_or(error)?;
                access.renew_ms = now_ms + RENEW_AGAIN_MS;
                return Ok(access.token.clone());
            }
        };
        if let Some(rotated) = grant.refresh_token.filter(|new| new.expose() != self.refresh_token.expose()) {
            let kept = self.app.keep(&rotated);
            self.unkept = kept.inspect_err(|error| tracing::error!("{error}; each call tries again")).is_err();
            self.refresh_token = rotated;
        }
        let token = Token::new(grant.access_token.expose(), "the access token from HubSpot")?;
        let (now_ms, life_ms) = (self.clock.now_ms(), i64::from(grant.expires_in) * 1000);
        let renew_ms = now_ms + life_ms * 5 / 6;
        self.access = Some(Access { token: token.clone(), renew_ms, expires_ms: now_ms + life_ms });
        Ok(token)
    }

    /// If the token is refused, another process that shares the file may have rotated it.
    async fn grant(&mut self) -> Result<Grant> {
        loop {
            let fields = [("grant_type", "refresh_token"), ("refresh_token", self.refresh_token.expose())];
            match self.app.exchange(&fields, &self.clock).await {
                Err(error) if error.is(ErrorKind::Failed) => {
                    let newer = self.app.kept()?.filter(|kept| kept.expose() != self.refresh_token.expose());
                    self.refresh_token = newer.ok_or(error)?;
                }
                other => return other,
            }
        }
    }
}
