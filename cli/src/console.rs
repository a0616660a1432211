//! A read-only view of the pipeline in a browser. It reads only the log, so any stage can serve all of it.

mod access;
mod rows;
mod watcher;

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use serde_json::{Value, json};
use spoke_proto::{Error, ErrorKind, Result};
use tokio::sync::Semaphore;

pub use self::access::{Access, ConsoleArgs};
use self::watcher::Watcher;
use crate::pipeline::Pipeline;
use crate::telemetry::listener::Health;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 8] = [
    ("/", "text/html; charset=utf-8", include_str!("console/page/index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("console/page/icon.svg")),
    ("/console.css", "text/css; charset=utf-8", include_str!("console/page/console.css")),
    ("/main.js", SCRIPT, include_str!("console/page/main.js")),
    ("/dom.js", SCRIPT, include_str!("console/page/dom.js")),
    ("/flow.js", SCRIPT, include_str!("console/page/flow.js")),
    ("/chart.js", SCRIPT, include_str!("console/page/chart.js")),
    ("/views.js", SCRIPT, include_str!("console/page/views.js")),
];

struct Console {
    health: Health,
    watcher: Arc<Watcher>,
    /// Open tabs take turns, so that they cannot crowd out the stages.
    turn: Arc<Semaphore>,
}

pub fn routes(health: Health, access: Access) -> Result<Router> {
    let console =
        Arc::new(Console { watcher: Watcher::start(health.clone())?, health, turn: Semaphore::new(1).into() });
    let overview = async |State(console): State<Arc<Console>>| {
        let watcher = console.watcher.clone();
        console.answer(move |pipeline| watcher.overview(pipeline)).await
    };
    let stream = async |State(console): State<Arc<Console>>, Path(name): Path<String>| {
        console.answer(move |pipeline| rows::stream(pipeline, &name)).await
    };
    let rejects = async |State(console): State<Arc<Console>>| console.answer(rows::rejects).await;
    let mut routes = Router::new()
        .route("/api/overview", get(overview))
        .route("/api/streams/{name}", get(stream))
        .route("/api/rejects", get(rejects));
    for (path, media_type, text) in FILES {
        routes = routes.route(path, get(async move || ([(header::CONTENT_TYPE, media_type)], text)));
    }
    Ok(routes.with_state(console).layer(middleware::from_fn_with_state(Arc::new(access), access::guard)))
}

impl Console {
    async fn answer(&self, read: impl FnOnce(&Pipeline) -> Result<Value> + Send + 'static) -> Response {
        let Some(pipeline) = self.health.pipeline.get().cloned() else {
            return refusal(StatusCode::SERVICE_UNAVAILABLE, &Error::transient("the pipeline is starting"));
        };
        let turn = self.turn.clone().acquire_owned().await;
        let answer = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            read(&pipeline)
        });
        match answer.await.unwrap_or_else(|_| Err(Error::transient("the pipeline is stopping"))) {
            Ok(value) => Json(value).into_response(),
            Err(error) if error.is(ErrorKind::Settings) => refusal(StatusCode::NOT_FOUND, &error),
            Err(error) => refusal(StatusCode::SERVICE_UNAVAILABLE, &error),
        }
    }
}

fn refusal(status: StatusCode, error: &Error) -> Response {
    (status, Json(json!(error))).into_response()
}
