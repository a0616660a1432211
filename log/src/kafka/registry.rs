//! A Confluent-compatible schema registry.

use std::sync::Arc;
use std::time::Duration;

use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Certificate, Method, StatusCode, Url, redirect};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use spoke_proto::codec::confluent_prefix;
use spoke_proto::{Context, Error, ErrorKind, Result, Topics};

use super::KafkaSettings;
use crate::{Log, SchemaStore, TopicSchemas};

const RESPONSE_BYTES: u64 = 16 << 20;

/// The registry if the settings name one, and otherwise a topic. It sends nothing yet.
pub fn schema_store(settings: &KafkaSettings, log: Arc<dyn Log>, topics: &Topics) -> Result<Arc<dyn SchemaStore>> {
    Ok(match Registry::new(settings)? {
        Some(registry) => Arc::new(registry),
        None => Arc::new(TopicSchemas::new(log, topics)),
    })
}

/// Whether the registry, if there is one, answers and accepts the credentials. It changes nothing.
pub fn check_registry(settings: &KafkaSettings) -> Result<()> {
    let Some(registry) = Registry::new(settings)? else { return Ok(()) };
    registry.call::<Vec<IgnoredAny>>(registry.request(Method::GET, "subjects")?).map(drop)
}

struct Registry {
    url: String,
    settings: KafkaSettings,
}

impl Registry {
    fn new(settings: &KafkaSettings) -> Result<Option<Self>> {
        let Some(text) = &settings.schema_registry else { return Ok(None) };
        let plain = |url: &Url| matches!(url.scheme(), "http" | "https") && !url.authority().contains('@');
        let url = Url::parse(text.trim()).ok().filter(plain).ok_or_else(|| {
            Error::settings("`schema_registry` is not a URL like \"https://registry:8081\"")
                .hint("Credentials go in `schema_registry_user` and `schema_registry_password`.")
        })?;
        if settings.schema_registry_password.is_some() && settings.schema_registry_user.is_none() {
            return Err(Error::settings("`schema_registry_password` needs `schema_registry_user`"));
        }
        Ok(Some(Self { url: url.as_str().trim_end_matches('/').to_owned(), settings: settings.clone() }))
    }

    /// Calls are rare, and a client that is kept holds a thread and cannot be dropped by async code.
    fn request(&self, method: Method, path: &str) -> Result<RequestBuilder> {
        let mut client = Client::builder().redirect(redirect::Policy::none()).connect_timeout(Duration::from_secs(5));
        if let Some(path) = &self.settings.schema_registry_ca_certificate {
            let unreadable = format!("could not read the certificates in {}", path.display());
            let pem = std::fs::read(path).or_kind(ErrorKind::Settings, &unreadable)?;
            client =
                client.tls_certs_merge(Certificate::from_pem_bundle(&pem).or_kind(ErrorKind::Settings, &unreadable)?);
        }
        let request =
            client.build().or_failed("could not set up HTTP")?.request(method, format!("{}/{path}", self.url));
        let password = self.settings.schema_registry_password.as_ref().map(|password| password.expose());
        Ok(match &self.settings.schema_registry_user {
            Some(user) => request.basic_auth(user, password),
            None => request,
        })
    }

    fn call<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        const CHECK_URL: &str = "Check `schema_registry` under [kafka]. For Apicurio it ends like /apis/ccompat/v7.";
        let place = format!("the schema registry at {}", self.url);
        let unreachable = |cause: &(dyn std::error::Error + 'static)| {
            let root = std::iter::successors(Some(cause), |cause| cause.source()).last().unwrap_or(cause);
            Error::transient(format!("could not reach {place}")).detail(root).hint("Check that it is up, and its URL.")
        };
        let response = request.send().map_err(|cause| unreachable(&cause))?;
        let (status, mut body) = (response.status(), Vec::new());
        std::io::copy(&mut std::io::Read::take(response, RESPONSE_BYTES), &mut body)
            .map_err(|cause| unreachable(&cause))?;
        let (kind, hint) = match status {
            status if status.is_success() => {
                return serde_json::from_slice(&body)
                    .map_err(|_| Error::settings(format!("{place} did not answer like one")).hint(CHECK_URL));
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => (
                ErrorKind::Failed,
                "Check `schema_registry_user` and `schema_registry_password`, and that user's rights.",
            ),
            StatusCode::CONFLICT | StatusCode::UNPROCESSABLE_ENTITY => {
                (ErrorKind::Failed, "If the subject is left from an earlier pipeline of this name, delete it there.")
            }
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => (ErrorKind::Transient, "Check its load."),
            status if status.is_server_error() => (ErrorKind::Transient, "Check the registry's own log."),
            _ => (ErrorKind::Settings, CHECK_URL),
        };
        let mut error = Error::new(kind, format!("{place} answered {status}")).hint(hint);
        error.detail =
            serde_json::from_slice(&body).ok().map(|Refusal { message }| message.chars().take(500).collect());
        Err(error)
    }
}

#[derive(Deserialize)]
struct Refusal {
    message: String,
}

#[derive(Deserialize)]
struct Registered {
    id: u32,
}

impl SchemaStore for Registry {
    fn register(&self, topic: &str, avro_schema: &str) -> Result<Vec<u8>> {
        let request = self.request(Method::POST, &format!("subjects/{topic}-value/versions"))?;
        let body = serde_json::json!({ "schema": avro_schema }).to_string();
        let registered = self.call(request.header(CONTENT_TYPE, "application/vnd.schemaregistry.v1+json").body(body));
        let Registered { id } =
            registered.map_err(|error| error.during(format!("could not register the schema of {topic}")))?;
        Ok(confluent_prefix(id))
    }
}
