//! The HTTP server: its thread, and the life of one call.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener};
use std::ops::Deref;
use std::thread::JoinHandle;
use std::time::{Duration, UNIX_EPOCH};

use axum::body::Body;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::request::Parts;
use axum::http::{HeaderName, header};
use axum::response::Response;
use axum::serve::ListenerExt;
use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures::{StreamExt, stream};
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::api::{self, Call, Reply};
use crate::faults::Hook;
use crate::world::World;
use crate::{Account, Config, Fault, Request};

const LARGEST_REQUEST: usize = 64 << 20;
const SMALLEST_COMPRESSED: usize = 256;

/// A simulated HubSpot account served on a thread of its own until it is dropped. It derefs to [`Account`].
pub struct Simulator {
    account: Account,
    address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Simulator {
    /// Works in sync and async code alike.
    ///
    /// # Panics
    ///
    /// Where [`Simulator::try_start`] gives an error.
    pub fn start(config: Config) -> Self {
        Self::try_start(config).expect("the simulator could not start")
    }

    /// Fails if the address is taken or the time zone is unknown.
    pub fn try_start(config: Config) -> io::Result<Self> {
        let listener = TcpListener::bind(config.listen)?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let account = Account::new(World::new(config)?);
        let app = axum::Router::new().fallback(serve).layer(DefaultBodyLimit::max(LARGEST_REQUEST));
        let app = app.with_state(account.clone());

        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        let listener = {
            let _inside = runtime.enter();
            tokio::net::TcpListener::from_std(listener)?.tap_io(|stream| drop(stream.set_nodelay(true)))
        };
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::Builder::new().name("simulator".into()).spawn(move || {
            runtime.block_on(futures::future::select(axum::serve(listener, app).into_future(), stopped));
            // A hook may still be blocked, and must not hold up the test that set it.
            runtime.shutdown_background();
        })?;
        Ok(Self { account, address, running: Some((stop, thread)) })
    }

    /// The base URL, with no slash at the end.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// A handle to move into a thread or task.
    pub fn account(&self) -> Account {
        self.account.clone()
    }
}

impl Deref for Simulator {
    type Target = Account;

    fn deref(&self) -> &Account {
        &self.account
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            drop(thread.join());
        }
    }
}

async fn serve(State(account): State<Account>, parts: Parts, body: Bytes) -> Response {
    let arrived = Instant::now();
    let header = |name: HeaderName| parts.headers.get(name).and_then(|value| value.to_str().ok());
    let mut call = Call::new(&parts, body.clone());
    let control = api::control::answer(&mut account.lock(), parts.method.as_str(), &call);
    if let Some(reply) = control {
        return respond(reply, account.now(), false, false);
    }
    let endpoint = call.route.endpoint;
    let (object, plan) = {
        let mut world = account.lock();
        let object = call.route.object.and_then(|name| world.crm.object_in_path(name).ok());
        let object = object.map(|object| world.crm.tables[object].kind.name.clone());
        let plan = world.faults.plan(endpoint, object.as_deref());
        (object, plan)
    };
    run_hooks(&account, plan.before).await;

    let (reply, mut delay, gzip, now) = {
        let mut world = account.lock();
        let reply = api::answer(&mut world, &mut call, plan.fault);
        let status = reply.as_ref().map_or(0, |reply| reply.status);
        let (method, path, at) = (parts.method.to_string(), parts.uri.to_string(), world.crm.now);
        world.log(Request { endpoint, object, method, path, body, status, at });
        let latency = world.config.latency;
        let records = reply.as_ref().map_or(0, |reply| reply.records as u32);
        (reply, latency.per_call + latency.per_record * records, world.config.gzip, at)
    };
    run_hooks(&account, plan.after).await;

    let gzip = gzip && header(header::ACCEPT_ENCODING).is_some_and(|accepted| accepted.contains("gzip"));
    let response = match reply {
        Some(reply) => respond(reply, now, gzip, plan.fault == Some(Fault::HalfBody)),
        None if plan.fault == Some(Fault::Hang) => std::future::pending().await,
        None => hang_up(),
    };
    if let Some(Fault::Delay(longer)) = plan.fault {
        delay += longer;
    }
    if !delay.is_zero() {
        tokio::time::sleep_until(arrived + delay).await;
    }
    response
}

async fn run_hooks(account: &Account, hooks: Vec<Hook>) {
    for hook in hooks {
        let account = account.clone();
        // A hook that panics has printed why, and its test fails for want of its effect.
        drop(tokio::task::spawn_blocking(move || (hook.lock())(&account)).await);
    }
}

fn cut() -> io::Result<Bytes> {
    Err(io::ErrorKind::ConnectionAborted.into())
}

/// A body that fails at once makes the server close the connection before it has flushed the head.
fn hang_up() -> Response {
    Response::new(Body::from_stream(stream::iter([cut()])))
}

fn compress(body: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::with_capacity(body.len() / 4), Compression::fast());
    encoder.write_all(body)?;
    encoder.finish()
}

fn respond(reply: Reply, now: i64, gzip: bool, half: bool) -> Response {
    let date = httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_millis(now.max(0) as u64));
    let mut response = Response::builder().status(reply.status).header(header::DATE, date);
    for (name, value) in reply.headers {
        response = response.header(name, value);
    }
    let mut body = Bytes::from(reply.body);
    if gzip
        && body.len() >= SMALLEST_COMPRESSED
        && let Ok(compressed) = compress(&body)
    {
        body = compressed.into();
        response = response.header(header::CONTENT_ENCODING, "gzip");
    }
    let built = match half {
        false => response.body(body.into()),
        true if body.is_empty() => return hang_up(),
        true => {
            // Yielding lets the first half be flushed before the failure closes the connection.
            let failure = stream::once(tokio::task::yield_now()).map(|()| cut());
            let halves = stream::iter([Ok(body.slice(..body.len() / 2))]).chain(failure);
            response.header(header::CONTENT_LENGTH, body.len()).body(Body::from_stream(halves))
        }
    };
    built.unwrap_or_else(|_| hang_up())
}
