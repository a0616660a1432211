//! Where a warehouse is, and how to get in.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;
use spoke_proto::settings::Secret;
use spoke_proto::{Error, Result};
use url::Url;

/// How to reach a database, a file or a service.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConnectionSettings {
    /// `sqlite:crm.db`, `postgres://user@host/database`, `clickhouse://user@host/database`, `duckdb:crm.duckdb`,
    /// `snowflake://…`, `delta+…` or `https://…`. It may hold a password, so it is never printed whole.
    pub url: Secret,
    /// The password, in place of one in `url`. Beside `private_key`, that key's passphrase. For Delta Lake, the S3
    /// secret key, or Azure's client secret or account key.
    pub password: Option<Secret>,
    /// For Snowflake, the user's private key, as PEM.
    pub private_key: Option<Secret>,
    /// For DuckDB and Snowflake, the path of the ADBC driver's library. By default it is looked for among the
    /// installed drivers, and then among the system's libraries.
    pub driver: Option<PathBuf>,
    /// A PEM file with a certificate authority to trust, beside those of the system.
    pub ca_certificate: Option<PathBuf>,
    /// Handed on as they are: session settings for PostgreSQL, query settings for ClickHouse, the
    /// configuration of DuckDB, options of the Snowflake driver, and those of the object store for Delta Lake.
    #[serde(default)]
    pub options: BTreeMap<String, String>,
}

impl ConnectionSettings {
    pub fn new(url: &str) -> Self {
        Self {
            url: Secret::new(url),
            password: None,
            private_key: None,
            driver: None,
            ca_certificate: None,
            options: BTreeMap::new(),
        }
    }

    /// Reads the URL, without connecting. Relative paths start from `base_dir`.
    pub fn endpoint(&self, base_dir: &Path) -> Result<Endpoint> {
        let scheme = self.url.expose().split_once(':').map(|(scheme, _)| scheme.to_ascii_lowercase());
        let system = scheme.as_deref().and_then(System::of_scheme).ok_or_else(|| {
            Error::settings("`url` does not begin with a kind of database that Spoke knows").hint(
                "Begin it with sqlite:, postgres://, clickhouse://, duckdb:, snowflake://, delta+ or https://, \
                 as in \"sqlite:crm.db\".",
            )
        })?;
        if system == System::Delta && !cfg!(feature = "delta") {
            return Err(Error::settings("this build of Spoke has no Delta Lake").hint(
                "Use the container image, or build it with `cargo install --locked --path cli --features delta`.",
            ));
        }
        let endpoint = Endpoint { system, settings: self.clone(), base_dir: base_dir.to_owned() };
        if system.is_file() { endpoint.file().map(drop) } else { endpoint.url().map(drop) }?;
        Ok(endpoint)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum System {
    Sqlite,
    Postgres,
    ClickHouse,
    DuckDb,
    Snowflake,
    Delta,
    Http,
}

impl System {
    fn of_scheme(scheme: &str) -> Option<Self> {
        Some(match scheme {
            "sqlite" => Self::Sqlite,
            "postgres" | "postgresql" => Self::Postgres,
            "clickhouse" | "clickhouse+http" | "clickhouse+https" => Self::ClickHouse,
            "duckdb" => Self::DuckDb,
            "snowflake" => Self::Snowflake,
            "http" | "https" => Self::Http,
            _ if scheme.starts_with("delta+") => Self::Delta,
            _ => return None,
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Sqlite => "sqlite",
            Self::Postgres => "postgres",
            Self::ClickHouse => "clickhouse",
            Self::DuckDb => "duckdb",
            Self::Snowflake => "snowflake",
            Self::Delta => "delta",
            Self::Http => "http",
        }
    }

    /// Whether the database is a file on this machine, which no other machine's writer can share.
    pub fn is_file(self) -> bool {
        matches!(self, Self::Sqlite | Self::DuckDb)
    }
}

/// Settings whose URL has been read. It displays without its credentials.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub system: System,
    pub settings: ConnectionSettings,
    pub base_dir: PathBuf,
}

impl Endpoint {
    /// The path of `sqlite:crm.db`, `sqlite://crm.db` or `sqlite:///data/crm.db`, taken as it is typed.
    pub fn file(&self) -> Result<PathBuf> {
        let path = self.settings.url.expose().split_once(':').map_or("", |(_, path)| path);
        match path.strip_prefix("//").unwrap_or(path) {
            "" | ":memory:" | "/:memory:" => Err(Error::settings("`url` names no file")
                .hint(format!("Write the path after the colon, as in \"{}:crm.db\".", self.system.name()))),
            path => Ok(self.base_dir.join(path)),
        }
    }

    /// The whole URL, credentials included: never print it.
    pub fn url(&self) -> Result<Url> {
        let invalid = |cause: &dyn fmt::Display| {
            Error::settings("`url` is not a valid URL")
                .detail(cause)
                .hint("If its password has characters such as # / ? or @, give it as `password` instead.")
        };
        let url = Url::parse(self.settings.url.expose()).map_err(|cause| invalid(&cause))?;
        // A password with a slash can still parse, and would then be shown as the host and path.
        let is_server = matches!(self.system, System::Postgres | System::ClickHouse | System::Snowflake);
        let after_host = &url[url::Position::AfterPort..];
        if is_server && (url.fragment().is_some() || (url.username().is_empty() && after_host.contains('@'))) {
            return Err(invalid(&"it has # or @ after the host"));
        }
        Ok(url)
    }

    pub fn user(&self) -> Option<String> {
        Some(decoded(self.url().ok()?.username())).filter(|user| !user.is_empty())
    }

    /// `password`, or else the one in the URL.
    pub fn password(&self) -> Option<Secret> {
        self.settings.password.clone().or_else(|| Some(Secret::new(&decoded(self.url().ok()?.password()?))))
    }

    /// The URL's path without its first slash, which names a server's database.
    pub fn database(&self) -> Option<String> {
        Some(decoded(self.url().ok()?.path().trim_matches('/'))).filter(|database| !database.is_empty())
    }

    /// The authorities in `ca_certificate` and in `also`, each as DER.
    pub(crate) fn certificates(&self, also: Option<&str>) -> Result<Vec<Vec<u8>>> {
        let mut certificates = Vec::new();
        for file in self.settings.ca_certificate.as_deref().into_iter().chain(also.map(Path::new)) {
            let file = self.base_dir.join(file);
            let unreadable = |cause: &dyn fmt::Display| {
                Error::settings(format!("could not read the certificates in {}", file.display()))
                    .detail(cause)
                    .hint("Name a PEM file with the certificate of the server's authority.")
            };
            let pem = std::fs::read(&file).map_err(|cause| unreadable(&cause))?;
            let found = native_tls::Certificate::stack_from_pem(&pem).map_err(|cause| unreadable(&cause))?;
            if found.is_empty() {
                return Err(unreadable(&"there are none"));
            }
            certificates.extend(found.iter().filter_map(|certificate| certificate.to_der().ok()));
        }
        Ok(certificates)
    }
}

/// Whether traffic to the host stays on this machine, and so may go without TLS.
pub(crate) fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    address.map_or(host.eq_ignore_ascii_case("localhost"), |address| address.is_loopback())
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.system, self.file(), self.url()) {
            (system, Ok(file), _) if system.is_file() => file.display().fmt(f),
            (System::Delta, Ok(folder), Ok(url)) if url.scheme() == "delta+file" => folder.display().fmt(f),
            // A webhook's secret is often its path.
            (System::Http, _, Ok(url)) => f.write_str(&url.origin().ascii_serialization()),
            (_, _, Ok(url)) => {
                write!(f, "{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPath])
            }
            (system, ..) => f.write_str(system.name()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn endpoint(url: &str) -> Result<Endpoint> {
        ConnectionSettings::new(url).endpoint(Path::new("/srv"))
    }

    #[test]
    fn credentials_are_never_shown() {
        for (url, shown) in [
            ("postgres://ann:hunter2@db:5433/crm?password=hunter2", "postgres://db:5433/crm"),
            ("https://hooks.example.com/hunter2?key=hunter2", "https://hooks.example.com"),
            ("sqlite:my data/crm.db", "/srv/my data/crm.db"),
            ("sqlite:///data/crm.db", "/data/crm.db"),
        ] {
            let endpoint = endpoint(url).unwrap();
            assert_eq!(endpoint.to_string(), shown);
            assert!(!format!("{endpoint:?}").contains("hunter2"));
        }
        for url in ["postgres://ann:12/hunter2@db/crm", "postgres://ann:hunter2#@db", "hunter2:x", "hunter2", "sqlite:"]
        {
            let error = endpoint(url).unwrap_err();
            assert!(error.hint.is_some() && !error.to_string().contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn delta_lake_needs_its_feature() {
        let refusal = endpoint("delta+file:lake").err().and_then(|error| error.hint);
        assert_eq!(refusal.is_some_and(|hint| hint.contains("--features delta")), !cfg!(feature = "delta"));
    }

    #[test]
    fn credentials_are_decoded() {
        let endpoint = endpoint("clickhouse://a%40b:p%2Fw@host/my%20db").unwrap();
        assert_eq!(endpoint.user().as_deref(), Some("a@b"));
        assert_eq!(endpoint.password().unwrap().expose(), "p/w");
        assert_eq!(endpoint.database().as_deref(), Some("my db"));
    }
}
