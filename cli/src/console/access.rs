//! Who may see the console.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use sha2::{Digest, Sha256};
use spoke_proto::settings::Secret;
use spoke_proto::{Error, Result};

use super::refusal;

/// A variable and not a flag, since other users can read a process's arguments.
const TOKEN_VARIABLE: &str = "SPOKE_CONSOLE_TOKEN";
const SHORTEST_TOKEN: usize = 16;

#[derive(clap::Args, Default)]
pub struct ConsoleArgs {
    /// A host name that the console answers to, beside localhost and IP addresses
    #[arg(long, env = "SPOKE_CONSOLE_HOST", value_name = "NAME", value_delimiter = ',')]
    console_host: Vec<String>,
}

pub struct Access {
    on_loopback: bool,
    hosts: Vec<String>,
    token: Option<Secret>,
}

impl Access {
    pub fn new(address: SocketAddr, args: &ConsoleArgs) -> Result<Self> {
        let token = std::env::var(TOKEN_VARIABLE).ok().map(|token| Secret::new(&token));
        if token.as_ref().is_some_and(|token| token.expose().len() < SHORTEST_TOKEN) {
            return Err(Error::settings(format!("{TOKEN_VARIABLE} is shorter than {SHORTEST_TOKEN} characters"))
                .hint("Make one with `openssl rand -hex 16`."));
        }
        Ok(Self { on_loopback: address.ip().is_loopback(), hosts: args.console_host.clone(), token })
    }

    /// A web page can point its own name at this address and then read it as its own origin. It cannot do that with
    /// an IP address or with localhost.
    fn knows(&self, host: &str) -> bool {
        let named = |name: &str| name.eq_ignore_ascii_case(host);
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || named("localhost")
            || self.hosts.iter().any(|h| named(h))
    }

    fn refuses(&self, host: Option<&str>, path: &str, authorization: Option<&str>) -> Option<(StatusCode, Error)> {
        if !host.and_then(|host| host.parse::<Authority>().ok()).is_some_and(|host| self.knows(host.host())) {
            let error = Error::settings("the console does not answer to this host name");
            return Some((StatusCode::MISDIRECTED_REQUEST, error.hint("Allow the name with --console-host.")));
        }
        let given = authorization.and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default();
        match &self.token {
            // The page itself holds no data, and has to load in order to ask for the token.
            _ if !path.starts_with("/api/") => None,
            // Comparing digests takes no longer for a nearly right token.
            Some(token) if Sha256::digest(given) == Sha256::digest(token.expose()) => None,
            Some(_) => Some((StatusCode::UNAUTHORIZED, Error::settings("the console needs its token"))),
            None if self.on_loopback => None,
            None => Some((
                StatusCode::FORBIDDEN,
                Error::settings("the console is off, because it has no token and listens beyond loopback")
                    .hint(format!("Start this stage with {TOKEN_VARIABLE} set.")),
            )),
        }
    }
}

pub async fn guard(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    let [host, authorization] =
        [header::HOST, header::AUTHORIZATION].map(|name| request.headers().get(name)?.to_str().ok());
    let mut response = match access.refuses(host, request.uri().path(), authorization) {
        Some((status, error)) => refusal(status, &error),
        None => next.run(request).await,
    };
    for (name, value) in [
        (
            header::CONTENT_SECURITY_POLICY,
            "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
        ),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(on_loopback: bool, token: Option<&str>, host: &str, path: &str, given: Option<&str>) -> u16 {
        let access = Access { on_loopback, hosts: vec!["spoke.example.com".into()], token: token.map(Secret::new) };
        access.refuses(Some(host), path, given).map_or(200, |(status, _)| status.as_u16())
    }

    #[test]
    fn only_known_hosts_are_answered() {
        for host in ["localhost:9464", "127.0.0.1", "[::1]:9464", "Spoke.Example.com"] {
            assert_eq!(status(true, None, host, "/api/overview", None), 200, "{host}");
        }
        for host in ["other.example.com", "localhost.example.com", "127.0.0.1.example.com", ""] {
            assert_eq!(status(true, None, host, "/", None), 421, "{host}");
        }
    }

    #[test]
    fn beyond_loopback_data_needs_the_token() {
        assert_eq!(status(false, None, "localhost", "/api/rejects", Some("Bearer ")), 403);
        assert_eq!(status(false, Some("right"), "localhost", "/", None), 200);
        for (given, expected) in
            [(None, 401), (Some("Bearer wrong"), 401), (Some("right"), 401), (Some("Bearer right"), 200)]
        {
            assert_eq!(status(false, Some("right"), "localhost", "/api/rejects", given), expected, "{given:?}");
        }
    }
}
