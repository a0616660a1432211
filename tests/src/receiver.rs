//! The user's own system, for the HTTP target and the OTLP exporter to post to.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode, Uri};
use tokio::runtime::Runtime;

#[derive(Clone, Debug)]
pub struct Posted {
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub body: Bytes,
    /// What it was answered.
    pub status: u16,
}

impl Posted {
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

pub struct Receiver {
    pub url: String,
    posted: Arc<Mutex<Vec<Posted>>>,
    _runtime: Runtime,
}

impl Receiver {
    /// `answer` gives the status and body of each reply. A redirect points at `/elsewhere`.
    pub fn start(answer: impl Fn(&Posted) -> (u16, String) + Clone + Send + Sync + 'static) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (url, posted) = (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<Vec<_>>>::default());
        let log = posted.clone();
        let handle = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            let headers = headers.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().to_owned()));
            let request = Posted { path: uri.path().to_owned(), headers: headers.collect(), body, status: 0 };
            let (status, reply) = answer(&request);
            log.lock().unwrap().push(Posted { status, ..request });
            (StatusCode::from_u16(status).unwrap(), [("location", "/elsewhere")], reply)
        };
        runtime.spawn(axum::serve(listener, axum::Router::new().fallback(handle)).into_future());
        Self { url, posted, _runtime: runtime }
    }

    pub fn posted(&self) -> Vec<Posted> {
        self.posted.lock().unwrap().clone()
    }

    /// Those that were answered with success.
    pub fn accepted(&self) -> Vec<Posted> {
        self.posted().into_iter().filter(|posted| posted.status / 100 == 2).collect()
    }
}
