//! Where the token comes from: the settings, a file, or OAuth.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::header::HeaderValue;
use spoke_proto::{Error, Result};
use tokio::sync::OnceCell;

use crate::clock::Clock;
use crate::oauth::{App, Session};
use crate::transport::Transport;
use crate::{ClientOptions, HubSpotSettings};

const FILE_REREAD: Duration = Duration::from_secs(1);

pub(crate) struct Token {
    pub header: HeaderValue,
    /// Set once the token is known to be for the right account.
    pub identified: OnceCell<()>,
}

impl Token {
    /// `origin` says where the text came from.
    pub fn new(text: &str, origin: &str) -> Result<Arc<Self>> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let text = text.strip_prefix("Bearer ").unwrap_or(text);
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"'".contains(&byte)) {
            let fault = if text.is_empty() { "is empty" } else { "holds a space, a quote or a special character" };
            return Err(Error::settings(format!("{origin} {fault}")).hint("Copy the token again, and nothing else."));
        }
        let mut header = HeaderValue::from_str(&format!("Bearer {text}")).expect("it is printable ASCII");
        header.set_sensitive(true);
        Ok(Arc::new(Self { header, identified: OnceCell::new() }))
    }
}

pub(crate) enum Credentials {
    Fixed(Arc<Token>),
    File(TokenFile),
    OAuth(Session),
}

/// What to do about a 401.
pub(crate) enum Remedy {
    /// There is, or will be, another token.
    Renewed,
    /// Someone may be about to replace the file.
    AwaitFile,
    None,
}

impl Credentials {
    pub fn new(
        settings: &HubSpotSettings,
        options: &ClientOptions,
        transport: &Transport,
        clock: &Arc<Clock>,
    ) -> Result<Self> {
        let oauth =
            settings.client_id.is_some() || settings.client_secret.is_some() || settings.refresh_token.is_some();
        match (&settings.token, &settings.token_file, oauth) {
            (Some(token), None, false) => Token::new(token.expose(), "hubspot.token").map(Self::Fixed),
            (None, Some(path), false) => TokenFile::open(options.base_dir.join(path)).map(Self::File),
            (None, None, true) => {
                Session::new(App::new(settings, options, transport.clone())?, clock.clone()).map(Self::OAuth)
            }
            (None, None, false) => Err(Error::settings("[hubspot] has no token")
                .hint("Set token = \"${HUBSPOT_TOKEN}\". docs/token.md says how to get one.")),
            _ => Err(Error::settings("[hubspot] has more than one way to sign in")
                .hint("Keep one of: token; token_file; client_id with client_secret.")),
        }
    }

    pub async fn token(&self) -> Result<Arc<Token>> {
        match self {
            Self::Fixed(token) => Ok(token.clone()),
            Self::File(file) => Ok(file.token(FILE_REREAD)),
            Self::OAuth(session) => session.token().await,
        }
    }

    pub async fn refused(&self, token: &Arc<Token>) -> Remedy {
        match self {
            Self::Fixed(_) => Remedy::None,
            Self::File(file) if Arc::ptr_eq(&file.token(Duration::ZERO), token) => Remedy::AwaitFile,
            Self::File(_) => Remedy::Renewed,
            Self::OAuth(session) => {
                session.discard(token).await;
                Remedy::Renewed
            }
        }
    }

    pub fn remedy_hint(&self) -> &'static str {
        match self {
            Self::Fixed(_) => "It is mistyped, expired or revoked. Put a current one in hubspot.token.",
            Self::File(_) => "It is mistyped, expired or revoked. Put a current one in hubspot.token_file.",
            Self::OAuth(_) => "Check that the app is still installed, then run `spoke login`.",
        }
    }
}

pub(crate) struct TokenFile {
    path: PathBuf,
    latest: Mutex<(Instant, Arc<Token>)>,
}

impl TokenFile {
    fn open(path: PathBuf) -> Result<Self> {
        Ok(Self { latest: Mutex::new((Instant::now(), read_token(&path)?)), path })
    }

    /// A file that is missing or empty is being replaced, and the last token stays in use.
    fn token(&self, max_age: Duration) -> Arc<Token> {
        let (read_at, token) = &mut *self.latest.lock();
        if read_at.elapsed() >= max_age {
            *read_at = Instant::now();
            if let Some(new) = read_token(&self.path).ok().filter(|new| new.header != token.header) {
                tracing::info!("the token file was replaced");
                *token = new;
            }
        }
        token.clone()
    }
}

fn read_token(path: &Path) -> Result<Arc<Token>> {
    let origin = format!("hubspot.token_file ({})", path.display());
    let text = std::fs::read_to_string(path).map_err(|cause| {
        if path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"pat-")) {
            return Error::settings("hubspot.token_file seems to hold a token, and not the name of a file")
                .hint("Change the key to `token`.");
        }
        Error::settings(format!("could not read {origin}")).detail(cause).hint("Save the token there as UTF-8 text.")
    })?;
    Token::new(&text, &origin)
}
