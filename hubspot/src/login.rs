//! OAuth consent, with a redirect to this machine.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use serde::Deserialize;
use spoke_proto::{Error, Result};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::clock::Clock;
use crate::oauth::App;
use crate::settings::safe_url;
use crate::transport::Transport;
use crate::{ClientOptions, HubSpotSettings};

const CALLBACK: &str = "/oauth-callback";

/// A consent flow that is waiting for the browser.
pub struct Login {
    /// The page for the user to open.
    pub url: String,
    /// The app must list it among its redirect URLs.
    pub redirect_url: String,
    app: App,
    account_id: Option<String>,
    answers: mpsc::Receiver<Answer>,
    stop: CancellationToken,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

#[derive(Deserialize)]
struct Answer {
    state: Option<String>,
    code: Option<String>,
    error: Option<String>,
}

struct Awaited {
    state: String,
    answers: mpsc::Sender<Answer>,
}

impl Login {
    /// Listens on a loopback port. HubSpot grants those of `optional_scopes` that the account has.
    pub async fn start(
        settings: &HubSpotSettings,
        options: &ClientOptions,
        port: u16,
        scopes: &[String],
        optional_scopes: &[String],
    ) -> Result<Self> {
        let app = App::new(settings, options, Transport::new(settings)?)?;
        let mut url = safe_url("consent_url", &settings.consent_url)?;
        let busy = |cause| {
            Error::failed(format!("could not listen on port {port}")).detail(cause).hint("Choose another port.")
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(busy)?;
        // HubSpot takes plain HTTP for the name localhost, and no IP addresses.
        let redirect_url = format!("http://localhost:{}{CALLBACK}", listener.local_addr().map_err(busy)?.port());
        let state = hex::encode(rand::random::<[u8; 16]>());
        url.query_pairs_mut()
            .extend_pairs([("client_id", &app.client_id), ("redirect_uri", &redirect_url), ("state", &state)])
            .append_pair("scope", &scopes.join(" "));
        if !optional_scopes.is_empty() {
            // HubSpot's pages spell it both ways.
            let optional = optional_scopes.join(" ");
            url.query_pairs_mut().extend_pairs([("optional_scope", &optional), ("optional_scopes", &optional)]);
        }
        let (sender, answers) = mpsc::channel(1);
        let routes = axum::Router::new().route(CALLBACK, axum::routing::get(callback));
        let routes = routes.with_state(Arc::new(Awaited { state, answers: sender }));
        Ok(Self {
            url: url.as_str().replace('+', "%20"),
            redirect_url,
            app,
            account_id: settings.account_id.clone(),
            answers,
            stop: options.stop.clone(),
            _server: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, routes).into_future())),
        })
    }

    /// Waits for consent and keeps the refresh token. Returns the private file that holds it.
    pub async fn finish(mut self) -> Result<PathBuf> {
        let answer = self.stop.run_until_cancelled(self.answers.recv()).await.flatten();
        let answer = answer.ok_or_else(|| Error::failed("stopped before consent was given"))?;
        let code = answer.code.ok_or_else(|| {
            Error::failed("HubSpot gave no consent")
                .detail(format!("it answered {:?}", answer.error.unwrap_or_default()))
                .hint("Run `spoke login` again, as a user who may install apps.")
        })?;
        let fields = [("grant_type", "authorization_code"), ("code", &code), ("redirect_uri", &self.redirect_url)];
        let grant = self.app.exchange(&fields, &Clock::new()).await?;
        if let Some((given, expected)) = grant.hub_id.zip(self.account_id).filter(|(a, b)| a != b.trim()) {
            return Err(Error::failed(format!("consent is for account {given}, and hubspot.account_id is {expected}"))
                .hint("Run `spoke login` again and choose that account."));
        }
        self.app.keep(&grant.refresh_token.ok_or_else(|| Error::failed("HubSpot sent no refresh token"))?)?;
        Ok(self.app.file())
    }
}

/// Any page can make a browser call this address, so only an answer with our `state` counts.
async fn callback(
    State(awaited): State<Arc<Awaited>>,
    Query(answer): Query<Answer>,
) -> impl axum::response::IntoResponse {
    let ours = answer.state.as_ref() == Some(&awaited.state) && awaited.answers.try_send(answer).is_ok();
    let (status, text) = if ours {
        (StatusCode::OK, "Spoke has HubSpot's answer. Close this page and go back to the terminal.")
    } else {
        (StatusCode::BAD_REQUEST, "This is not the sign-in that Spoke is waiting for.")
    };
    (status, [(header::CACHE_CONTROL, "no-store")], text)
}
