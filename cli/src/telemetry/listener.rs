//! The process's HTTP listener: metrics, probes and the console.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use spoke_log::Board;
use spoke_proto::time::now_ms;
use spoke_proto::{Error, Result};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::metrics;
use crate::app::App;
use crate::console::{self, Access, ConsoleArgs};
use crate::pipeline::Pipeline;

/// What the listener's routes answer from.
#[derive(Clone)]
pub struct Health {
    pub board: Board,
    /// Set once the log was reached and the stages are starting. The listener comes first, to answer the probes.
    pub pipeline: Arc<OnceLock<Pipeline>>,
    pub stop: CancellationToken,
}

impl Health {
    pub fn new(app: &App) -> Self {
        Self { board: Board::default(), pipeline: Arc::default(), stop: app.stop.clone() }
    }
}

/// Liveness looks at nothing outside the process: a restart mends no outage of HubSpot, Kafka or a target.
fn probes(Health { board, pipeline, stop }: Health) -> Router {
    let metrics = async move || {
        let text = metrics::exposition(&board.snapshot(), now_ms());
        ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
    };
    let ready = async move || match (stop.is_cancelled(), pipeline.get().is_some()) {
        (true, _) => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
        (false, false) => (StatusCode::SERVICE_UNAVAILABLE, "starting\n"),
        (false, true) => (StatusCode::OK, "ready\n"),
    };
    Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(async || "alive\n"))
        .route("/readyz", get(ready))
}

/// Serves until the process ends, and returns the bound address.
pub fn serve(runtime: &Handle, address: SocketAddr, args: &ConsoleArgs, health: Health) -> Result<SocketAddr> {
    let failed = |cause| {
        Error::failed(format!("could not listen on {address}"))
            .detail(cause)
            .hint("Choose a free port with --listen, such as --listen 127.0.0.1:9465.")
    };
    let listener = runtime.block_on(TcpListener::bind(address)).map_err(failed)?;
    let bound = listener.local_addr().map_err(failed)?;
    let routes = console::routes(health.clone(), Access::new(bound, args)?)?.merge(probes(health));
    runtime.spawn(axum::serve(listener, routes).into_future());
    Ok(bound)
}
