//! One HTTP exchange with `base_url`, and nowhere else.

use std::borrow::Cow;
use std::cell::Cell;
use std::error::Error as _;
use std::io::Read;
use std::time::{Duration, Instant, UNIX_EPOCH};

use reqwest::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, DATE, HeaderMap, RETRY_AFTER};
use reqwest::{RequestBuilder, Response};
use spoke_proto::{Context, Error, Result};
use url::Url;

use crate::settings::{is_loopback, safe_url};
use crate::{HubSpotSettings, Request};

/// Enough for a page of a hundred emails of 2 MB each.
const MAX_BODY_BYTES: usize = 256 << 20;
/// Room for a page of about 600 properties.
const SPARE_BYTES: usize = 2 << 20;

thread_local! {
    /// What the last reply was inflated into. Fresh memory for each page would cost hundreds of page faults.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

#[derive(Clone)]
pub(crate) struct Transport {
    http: reqwest::Client,
    base: Url,
}

/// A reply whose headers have come.
pub(crate) struct Reply {
    response: Response,
    pub sent: Instant,
}

/// It stays compressed until it is parsed, so the many pages of a load that are on their way take little memory.
pub(crate) struct Body {
    bytes: Vec<u8>,
    gzip: bool,
}

/// No reply came.
pub(crate) struct Lost {
    /// The request cannot have reached HubSpot.
    pub unsent: bool,
    pub error: Error,
}

impl Transport {
    pub fn new(settings: &HubSpotSettings) -> Result<Self> {
        let base = safe_url("base_url", &settings.base_url)?;
        let builder = reqwest::Client::builder()
            .user_agent(concat!("spoke/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .no_gzip()
            .connect_timeout(settings.timeout.0.min(Duration::from_secs(15)))
            .timeout(settings.timeout.0);
        let builder = if is_loopback(&base) { builder.no_proxy() } else { builder };
        Ok(Self { http: builder.build().or_failed("could not set up HTTP")?, base })
    }

    pub fn prepare(&self, request: &Request) -> RequestBuilder {
        let builder = self.http.request(request.method.clone(), request.url(&self.base));
        let builder = builder.header(ACCEPT_ENCODING, "gzip");
        match &request.body {
            Some(body) => builder.header(CONTENT_TYPE, "application/json").body(body.clone()),
            None => builder,
        }
    }

    /// A request that carries no token, so it costs nothing. Any reply to it has a date.
    pub fn ping(&self) -> RequestBuilder {
        self.http.get(self.base.clone())
    }

    pub async fn send(&self, prepared: RequestBuilder) -> Result<Reply, Lost> {
        let sent = Instant::now();
        prepared.send().await.map(|response| Reply { response, sent }).map_err(|cause| Lost {
            unsent: cause.is_connect(),
            error: Error::transient(format!("no answer from HubSpot at {}", self.base))
                .detail(root_cause(cause))
                .hint("Check the network and hubspot.base_url."),
        })
    }
}

/// reqwest's own text holds the URL and its query, and hides the reason.
fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    std::iter::successors(error.source(), |&cause| cause.source()).last().unwrap_or(&error).to_string()
}

fn too_large() -> Error {
    Error::failed(format!("a reply from HubSpot is larger than {} MB", MAX_BODY_BYTES >> 20))
        .hint("Exclude the object's largest properties.")
}

impl Reply {
    pub fn status(&self) -> u16 {
        self.response.status().as_u16()
    }

    pub fn date_ms(&self) -> Option<i64> {
        let date = httpdate::parse_http_date(header(self.response.headers(), DATE.as_str())?).ok()?;
        Some(date.duration_since(UNIX_EPOCH).ok()?.as_millis() as i64)
    }

    /// A day at most, which is the longest that HubSpot asks for.
    pub fn retry_after(&self) -> Option<Duration> {
        self.number(RETRY_AFTER.as_str()).map(|seconds| Duration::from_secs(seconds.min(86_400)))
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        header(self.response.headers(), name)?.parse().ok()
    }

    pub async fn body(mut self) -> Result<Body> {
        let gzip = header(self.response.headers(), CONTENT_ENCODING.as_str()) == Some("gzip");
        let expected = self.response.content_length().unwrap_or(0);
        let mut bytes = Vec::with_capacity(expected.min(4 << 20) as usize);
        let cut_off = |cause| Error::transient("HubSpot's reply was cut off").detail(root_cause(cause));
        while let Some(chunk) = self.response.chunk().await.map_err(cut_off)? {
            if (bytes.len() + chunk.len()).max(expected as usize) > MAX_BODY_BYTES {
                return Err(too_large());
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(Body { bytes, gzip })
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

impl Body {
    /// Hands over the body as text. An empty one reads as `null`.
    pub fn parse<T>(&self, parse: impl FnOnce(&str) -> serde_json::Result<T>) -> Result<T> {
        let mut spare = SPARE.take();
        let bytes = self.inflate(&mut spare)?;
        let text = str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed);
        let parsed = parse(if text.is_empty() { "null" } else { &text }).map_err(|cause| {
            // serde's own text would quote the value.
            let fault = if cause.is_data() { "has an unexpected shape" } else { "is cut off or is not JSON" };
            Error::transient(format!("HubSpot's reply {fault}")).detail(format!(
                "at line {} column {} of {} bytes",
                cause.line(),
                cause.column(),
                bytes.len()
            ))
        });
        if spare.capacity() <= SPARE_BYTES {
            SPARE.set(spare);
        }
        parsed
    }

    fn inflate<'a>(&'a self, bytes: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        if !self.gzip || self.bytes.is_empty() {
            return Ok(&self.bytes);
        }
        // gzip ends with the full size. It is only a hint, since the body may be cut off.
        let size = self.bytes.last_chunk().map_or(0, |size| u32::from_le_bytes(*size) as usize);
        bytes.clear();
        bytes.reserve_exact(size.min(8 << 20) + 1);
        let mut decoder = flate2::bufread::GzDecoder::new(self.bytes.as_slice()).take(MAX_BODY_BYTES as u64 + 1);
        decoder.read_to_end(bytes).or_transient("HubSpot's compressed reply is cut off or corrupt")?;
        if bytes.len() > MAX_BODY_BYTES { Err(too_large()) } else { Ok(bytes) }
    }
}
