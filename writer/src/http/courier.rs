//! Posting parcels: headers, signatures, the rate cap and what each status means.

use std::error::Error as _;
use std::io::Read;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::blocking::Client;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Certificate, Url, redirect};
use sha2::Sha256;
use spoke_log::StageContext;
use spoke_proto::settings::Secret;
use spoke_proto::time::now_ms;
use spoke_proto::{Context, Error, ErrorKind, Result};
use spoke_warehouse::Endpoint;
use xxhash_rust::xxh3::xxh3_64;

use super::HttpSettings;
use super::parcel::Parcel;
use crate::retry;

/// More of a reply than this is not kept.
const REPLY_BYTES: u64 = 256 << 10;
/// Tries in place, before the whole target counts as failing.
const QUICK_TRIES: u32 = 3;
const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(10);
/// A round ends this soon, so that what was delivered is recorded.
const ROUND: Duration = Duration::from_secs(1);

pub struct Reply {
    pub status: u16,
    pub body: String,
    /// The status is one of `reject_statuses`.
    pub refused: bool,
}

pub struct Courier {
    client: Client,
    url: Url,
    signer: Option<Hmac<Sha256>>,
    cap: Option<DefaultDirectRateLimiter>,
    settings: HttpSettings,
}

impl Courier {
    pub fn new(endpoint: &Endpoint, settings: &HttpSettings) -> Result<Self> {
        if !(settings.reply_id.is_empty() || settings.reply_id.starts_with('/')) {
            return Err(
                Error::settings("`reply_id` is not a JSON Pointer").hint("Write it as \"/id\" or \"/data/id\".")
            );
        }
        // A redirect would carry the headers and the row somewhere that nobody chose.
        let mut client = Client::builder()
            .redirect(redirect::Policy::none())
            .timeout(settings.timeout.0)
            .user_agent(concat!("spoke/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers(settings)?);
        if let Some(file) = &endpoint.settings.ca_certificate {
            let unreadable = "could not read `ca_certificate`";
            let pem = std::fs::read(endpoint.base_dir.join(file)).or_kind(ErrorKind::Settings, unreadable)?;
            client =
                client.tls_certs_merge(Certificate::from_pem_bundle(&pem).or_kind(ErrorKind::Settings, unreadable)?);
        }
        let mut url = endpoint.url()?;
        if let Some(password) = &endpoint.settings.password {
            url.set_password(Some(password.expose())).map_err(|()| Error::settings("`url` has no host"))?;
        }
        let evenly = |rate| RateLimiter::direct(Quota::per_second(rate).allow_burst(std::num::NonZeroU32::MIN));
        Ok(Self {
            client: client.build().or_failed("could not make an HTTP client")?,
            url,
            signer: settings.signing_secret.as_ref().map(signer).transpose()?,
            cap: settings.requests_per_second.map(evenly),
            settings: settings.clone(),
        })
    }

    /// Posts parcels for about a second. A key always takes the same lane, and a lane stops at its first failure, so
    /// no change overtakes an earlier one of its key. Returns the replies by index, and that failure.
    pub fn round(&self, ctx: &StageContext, parcels: &[Parcel]) -> (Vec<(usize, Reply)>, Option<Error>) {
        let (began, failure, lanes) = (Instant::now(), OnceLock::new(), u64::from(self.settings.concurrency.get()));
        let span = tracing::Span::current();
        let run_lane = |lane: u64| {
            let _entered = span.enter();
            let own = parcels.iter().enumerate().filter(|(_, parcel)| xxh3_64(parcel.key.as_bytes()) % lanes == lane);
            own.take_while(|_| began.elapsed() < ROUND)
                .map_while(|(at, parcel)| Some((at, self.deliver(ctx, parcel).map_err(|e| failure.set(e)).ok()??)))
                .collect::<Vec<_>>()
        };
        let replies = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..lanes).map(|lane| scope.spawn(move || run_lane(lane))).collect();
            threads.into_iter().flat_map(|lane| lane.join().unwrap_or_else(|e| std::panic::resume_unwind(e))).collect()
        });
        (replies, failure.into_inner())
    }

    /// `None` if the stage stopped first.
    fn deliver(&self, ctx: &StageContext, parcel: &Parcel) -> Result<Option<Reply>> {
        let mut failures = 0;
        while !ctx.stop.is_cancelled() {
            if let Some(cap) = &self.cap
                && let Err(not_until) = cap.check()
            {
                std::thread::sleep(not_until.wait_time_from(cap.clock().now()));
                continue;
            }
            let (error, asked_to_wait) = match self.post(ctx, parcel) {
                Ok(reply) => return Ok(Some(reply)),
                Err(failure) => failure,
            };
            failures += 1;
            retry::pause(ctx, asked_to_wait.unwrap_or(retry::delay(failures)));
            if failures == QUICK_TRIES {
                return Err(error);
            }
        }
        Ok(None)
    }

    fn post(&self, ctx: &StageContext, parcel: &Parcel) -> Result<Reply, (Error, Option<Duration>)> {
        let (id, seconds) = (parcel.idempotency_id(ctx.topics.pipeline()), (now_ms() / 1000).to_string());
        let mut request = (self.client.post(self.url.clone()).body(parcel.body.clone()))
            .header("webhook-id", &id)
            .header("webhook-timestamp", &seconds)
            .header("idempotency-key", &id)
            .header("spoke-stream", &parcel.stream)
            .header("spoke-op", &parcel.op);
        if let Some(signer) = &self.signer {
            request = request.header("webhook-signature", sign(signer, &id, &seconds, &parcel.body));
        }
        if let Some(traceparent) = spoke_log::trace::current() {
            request = request.header("traceparent", &*traceparent);
        }
        let response = request.send().map_err(|cause| (unreachable(cause), None))?;
        let status = response.status();
        let refused = self.settings.reject_statuses.contains(&status.as_u16());
        if !status.is_success() && !refused {
            let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            let hint = format!(
                "Spoke keeps trying. If {} means that the row is at fault, add it to `reject_statuses`.",
                status.as_u16()
            );
            let error = Error::transient(format!("the endpoint answered {status}")).hint(hint);
            return Err((error, seconds.map(|seconds| Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER))));
        }
        let mut body = Vec::new();
        response
            .take(REPLY_BYTES)
            .read_to_end(&mut body)
            .or_transient("the reply was cut off")
            .map_err(|e| (e, None))?;
        Ok(Reply { status: status.as_u16(), body: String::from_utf8_lossy(&body).into_owned(), refused })
    }
}

/// The URL is left out, since a webhook's path is often its secret.
fn unreachable(cause: reqwest::Error) -> Error {
    let cause = cause.without_url();
    let root = std::iter::successors(cause.source(), |&error| error.source()).last().unwrap_or(&cause);
    Error::transient("the endpoint did not answer").detail(root).hint("Check `url`, and that the service is up.")
}

fn headers(settings: &HttpSettings) -> Result<HeaderMap> {
    let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
    for (name, value) in &settings.headers {
        let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value.expose())) else {
            return Err(Error::settings(format!("the header {name:?} cannot be sent"))
                .hint("A header's name has no spaces or colons, and its value no line breaks."));
        };
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}

fn signer(secret: &Secret) -> Result<Hmac<Sha256>> {
    let key = BASE64_STANDARD.decode(secret.expose().strip_prefix("whsec_").unwrap_or(secret.expose()));
    key.ok().filter(|key| !key.is_empty()).and_then(|key| Hmac::new_from_slice(&key).ok()).ok_or_else(|| {
        Error::settings("`signing_secret` is not base64")
            .hint("Make one with `openssl rand -base64 32`, and put whsec_ before it.")
    })
}

fn sign(signer: &Hmac<Sha256>, id: &str, seconds: &str, body: &[u8]) -> String {
    let mac = signer.clone().chain_update(format!("{id}.{seconds}.")).chain_update(body);
    format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()))
}
