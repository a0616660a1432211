//! PostgreSQL: connecting, sorting its errors, and reading a query's rows.

use std::error::Error as _;
use std::pin::pin;
use std::time::Duration;

use futures::TryStreamExt;
use native_tls::TlsConnector;
use postgres_native_tls::MakeTlsConnector;
use spoke_proto::{Column, ColumnType, Context, Error, ErrorKind, Result, Value};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::types::{Kind, Type};
use tokio_postgres::{Client, Config, SimpleQueryMessage};
use tokio_util::sync::CancellationToken;

use crate::Endpoint;
use crate::endpoint::is_loopback;
use crate::source::{Cell, Output, stopped};

const CONNECT: Duration = Duration::from_secs(20);
const GOODBYE: Duration = Duration::from_millis(200);
/// A server that acknowledges nothing for this long is gone.
const SILENCE: Duration = Duration::from_secs(60);
/// The forms that [`Value::parse`] reads.
const READING: &str = "BEGIN READ ONLY; SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO';
    SET LOCAL extra_float_digits = 1; SET LOCAL bytea_output = 'hex'";

/// A connection, and the runtime that drives it during each call.
pub struct Connection {
    pub client: Client,
    tls: MakeTlsConnector,
    /// Dropped after the client.
    driver: Driver,
}

struct Driver {
    runtime: Runtime,
    task: JoinHandle<Result<(), tokio_postgres::Error>>,
}

/// Lets the connection say goodbye. Otherwise the server logs a lost client after every model run.
impl Drop for Driver {
    fn drop(&mut self) {
        let _ = self.runtime.block_on(async { tokio::time::timeout(GOODBYE, &mut self.task).await });
    }
}

impl Connection {
    pub fn open(endpoint: &Endpoint) -> Result<Self> {
        Self::connect(endpoint).map_err(|error| error.during(format!("could not connect to {endpoint}")))
    }

    fn connect(endpoint: &Endpoint) -> Result<Self> {
        let (config, tls) = configure(endpoint)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.or_failed("could not start a runtime")?;
        let connected = runtime.block_on(async { tokio::time::timeout(CONNECT, config.connect(tls.clone())).await });
        let (client, driver) = connected.or_transient("the server did not answer")?.map_err(connect_error)?;
        let driver = Driver { task: runtime.spawn(driver), runtime };
        let connection = Self { client, tls, driver };
        for (name, value) in &endpoint.settings.options {
            let set =
                connection.wait(CONNECT, connection.client.execute("SELECT set_config($1, $2, false)", &[name, value]));
            set.map_err(|error| blame_settings(error, "Correct `options`."))?;
        }
        Ok(connection)
    }

    /// Runs a call on [`Self::client`].
    pub fn wait<T>(&self, limit: Duration, call: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        let answer = self.driver.runtime.block_on(async { tokio::time::timeout(limit, call).await });
        answer.or_transient("PostgreSQL did not answer")?.map_err(error)
    }
}

fn configure(endpoint: &Endpoint) -> Result<(Config, MakeTlsConnector)> {
    // The client library knows neither libpq's verifying modes nor its root file.
    let mut url = endpoint.url()?;
    let find = |name: &str| url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned());
    let (mode, root) = (find("sslmode"), find("sslrootcert").filter(|root| root != "system"));
    let is_tls = |pair: &&str| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert=");
    let others = url.query().map(|query| Vec::from_iter(query.split('&').filter(|pair| !is_tls(pair))).join("&"));
    url.set_query(others.as_deref().filter(|query| !query.is_empty()));
    let mut config: Config =
        url.as_str().parse().map_err(|cause| Error::settings(causes(&cause)).hint("Correct `url`."))?;
    if let Some(password) = &endpoint.settings.password {
        config.password(password.expose());
    }
    if config.get_application_name().is_none() {
        config.application_name("spoke");
    }
    config.keepalives_idle(SILENCE / 2).keepalives_interval(SILENCE / 6).tcp_user_timeout(SILENCE);

    let is_near = |host: &Host| !matches!(host, Host::Tcp(name) if !is_loopback(name));
    let is_local = config.get_hosts().iter().all(is_near) && config.get_hostaddrs().iter().all(|ip| ip.is_loopback());
    let roots = endpoint.certificates(root.as_deref())?;
    let default = if is_local && roots.is_empty() { "prefer" } else { "verify-full" };
    let (ssl, checks_issuer, checks_name) = match mode.as_deref().unwrap_or(default) {
        "disable" => (SslMode::Disable, false, false),
        "allow" | "prefer" => (SslMode::Prefer, false, false),
        "require" => (SslMode::Require, !roots.is_empty(), false),
        "verify-ca" => (SslMode::Require, true, false),
        "verify-full" => (SslMode::Require, true, true),
        _ => {
            return Err(Error::settings("`sslmode` is not one that PostgreSQL knows")
                .hint("Use verify-full, verify-ca, require, prefer or disable."));
        }
    };
    config.ssl_mode(ssl);
    let mut tls = TlsConnector::builder();
    tls.danger_accept_invalid_certs(!checks_issuer).danger_accept_invalid_hostnames(!checks_name);
    // Without a name to check, any public authority's certificate would pass.
    tls.disable_built_in_roots(!checks_name && !roots.is_empty());
    for root in roots {
        tls.add_root_certificate(
            native_tls::Certificate::from_der(&root).or_kind(ErrorKind::Settings, "a certificate is not valid")?,
        );
    }
    Ok((config, MakeTlsConnector::new(tls.build().or_failed("could not set up TLS")?)))
}

fn causes(cause: &tokio_postgres::Error) -> String {
    cause.source().map_or_else(|| cause.to_string(), |source| format!("{cause}: {source}"))
}

fn connect_error(cause: tokio_postgres::Error) -> Error {
    let is_outage = cause.is_closed() || cause.source().is_some_and(|source| source.is::<std::io::Error>());
    if cause.as_db_error().is_some() {
        blame_settings(error(cause), "Check the user, the password and the database's name.")
    } else if is_outage {
        Error::transient(causes(&cause)).hint("Check the host and port in `url`, and that the server is up.")
    } else {
        Error::settings(causes(&cause)).hint(
            "Check that `password` is set. For a private certificate authority, set `ca_certificate`; \
             for a server without TLS, add ?sslmode=disable to `url`.",
        )
    }
}

fn blame_settings(error: Error, hint: &str) -> Error {
    if error.is(ErrorKind::Transient) { error } else { Error { kind: ErrorKind::Settings, ..error }.hint(hint) }
}

/// Leaves out the server's detail, and the end of a message about data, since both quote values.
fn error(cause: tokio_postgres::Error) -> Error {
    let Some(server) = cause.as_db_error() else { return Error::transient(format!("PostgreSQL: {}", causes(&cause))) };
    let (code, mut message) = (server.code().code(), server.message());
    let kind = match (code.get(..2).unwrap_or(code), code) {
        // Among them a lock not granted in time, and a primary that has become a standby.
        ("08" | "40" | "53" | "57" | "58", _) | (_, "55P03" | "25P03" | "25006") => ErrorKind::Transient,
        ("22" | "23" | "P0", _) | (_, "54000") => ErrorKind::Refused,
        (_, "42501") => ErrorKind::Denied,
        _ => ErrorKind::Failed,
    };
    if code.starts_with("22") {
        message = message.split_once(": \"").map_or(message, |(before, _)| before);
    }
    let error = Error::new(kind, format!("PostgreSQL: {message} ({code})"));
    if kind == ErrorKind::Denied { error.hint("Grant that right to the user in `url`.") } else { error }
}

pub(crate) fn read(endpoint: &Endpoint, sql: &str, stop: &CancellationToken, output: &mut Output) -> Result<()> {
    let connection = Connection::open(endpoint)?;
    let Connection { client, tls, driver: Driver { runtime, .. } } = &connection;
    let query_error = |cause: tokio_postgres::Error| {
        let writes = cause.code().is_some_and(|code| code.code() == "25006");
        let error = error(cause);
        blame_settings(
            if writes { Error { kind: ErrorKind::Failed, ..error } } else { error },
            "Correct the model's `sql`, which may only read, or grant its user the right to.",
        )
    };
    let stopping = || {
        let _ = connection.wait(CONNECT, client.cancel_token().cancel_query(tls.clone()));
        stopped()
    };
    let begin = async {
        client.batch_execute(READING).await?;
        // This also refuses a second statement, which could end the read-only transaction.
        client.prepare(sql).await
    };
    let statement = runtime.block_on(stop.run_until_cancelled(begin)).ok_or_else(stopping)?.map_err(query_error)?;
    let columns = statement.columns();
    if columns.is_empty() {
        return Err(crate::source::not_a_query());
    }
    output.columns(columns.iter().map(|column| Column::new(column.name(), column_type(column.type_()))).collect())?;
    if !output.wants_rows {
        return Ok(());
    }
    let sql = converted(sql, columns);
    let mut rows = pin!(runtime.block_on(client.simple_query_raw(&sql)).map_err(query_error)?);
    while let Some(message) =
        runtime.block_on(stop.run_until_cancelled(rows.try_next())).ok_or_else(stopping)?.map_err(query_error)?
    {
        if let SimpleQueryMessage::Row(row) = message {
            output.row(|at, column| {
                Ok(match (row.try_get(at).map_err(query_error)?, column.ty) {
                    (None, _) => Cell::Null,
                    (Some(flag), ColumnType::Bool) => Cell::Typed(Value::Bool(flag == "t")),
                    (Some(text), _) => Cell::Text(text.into()),
                })
            })?;
        }
    }
    Ok(())
}

/// The query, with the columns whose own text is awkward turned into something else.
fn converted(sql: &str, columns: &[tokio_postgres::Column]) -> String {
    let names = Vec::from_iter((0..columns.len()).map(|at| format!("c{at}")));
    let convert = |(name, column): (&String, &tokio_postgres::Column)| match column.type_() {
        ty if matches!(ty.kind(), Kind::Array(_)) => format!("to_json({name})"),
        &Type::MONEY => format!("{name}::numeric"),
        _ => name.clone(),
    };
    let converted = Vec::from_iter(names.iter().zip(columns).map(convert));
    if converted == names {
        return sql.to_owned();
    }
    format!("SELECT {} FROM (\n{sql}\n) AS model({})", converted.join(", "), names.join(", "))
}

fn column_type(ty: &Type) -> ColumnType {
    match *ty {
        Type::BOOL => ColumnType::Bool,
        Type::INT2 | Type::INT4 | Type::INT8 => ColumnType::Integer,
        Type::NUMERIC | Type::FLOAT4 | Type::FLOAT8 | Type::MONEY => ColumnType::Number,
        Type::DATE => ColumnType::Date,
        Type::TIMESTAMP | Type::TIMESTAMPTZ => ColumnType::Time,
        Type::JSON | Type::JSONB => ColumnType::Json,
        _ if matches!(ty.kind(), Kind::Array(_)) => ColumnType::Json,
        _ => ColumnType::Text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ConnectionSettings;

    #[test]
    fn tls_is_required_of_any_other_machine() {
        let mode = |url| {
            configure(&ConnectionSettings::new(url).endpoint(".".as_ref())?).map(|(config, _)| config.get_ssl_mode())
        };
        assert_eq!(mode("postgres://ann@db/crm"), Ok(SslMode::Require));
        assert_eq!(mode("postgres://ann@localhost/crm?host=db"), Ok(SslMode::Require));
        assert_eq!(mode("postgres://ann@db/crm?sslmode=disable&application_name=a%20b"), Ok(SslMode::Disable));
        assert_eq!(mode("postgres://ann@127.0.0.1/crm"), Ok(SslMode::Prefer));
        assert!(mode("postgres://ann@db/crm?sslmode=verify").unwrap_err().is(ErrorKind::Settings));
    }
}
