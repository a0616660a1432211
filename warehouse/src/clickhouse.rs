//! ClickHouse over HTTP: sending statements, sorting its errors, and reading a query's rows.

use std::io::{BufRead, BufReader, Read};
use std::sync::mpsc;
use std::time::Duration;

use reqwest::blocking::Response;
use spoke_proto::settings::Secret;
use spoke_proto::{Column, ColumnType, Context, Error, ErrorKind, Result};
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::Endpoint;
use crate::endpoint::is_loopback;
use crate::source::{Cell, Output, stopped, text_of};

const CONNECT: Duration = Duration::from_secs(20);
/// For an answer to begin, and for each further piece of it.
const SILENCE: Duration = Duration::from_hours(1);
const MAX_VALUE_BYTES: u64 = 64 << 20;
const ERROR_BYTES: u64 = 4096;
/// Begins each row of a model. An error after the first row comes as text in the body, and cannot pass for one.
const ROW_MARK: u8 = 1;
const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Client {
    http: reqwest::blocking::Client,
    /// With the database and the settings.
    url: Url,
    user: String,
    password: Option<Secret>,
    shown: String,
}

impl Client {
    /// Does not connect yet. `settings` go with every statement, unless the user's own say otherwise.
    pub fn new(endpoint: &Endpoint, settings: &[(&str, &str)]) -> Result<Self> {
        let given = endpoint.url()?;
        let host = given.host_str().ok_or_else(|| {
            Error::settings("`url` names no host").hint("Write it as clickhouse://user@host/database.")
        })?;
        let (scheme, port) = match given.scheme() {
            "clickhouse+http" => ("http", 8123),
            "clickhouse" if is_loopback(host) => ("http", 8123),
            _ => ("https", 8443),
        };
        let url = Url::parse(&format!("{scheme}://{host}:{}/", given.port().unwrap_or(port)));
        let mut url = url.or_kind(ErrorKind::Settings, "the host in `url` is not valid")?;
        let mut query = std::collections::BTreeMap::from_iter(
            settings.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())),
        );
        query.extend(given.query_pairs().into_owned().chain(endpoint.settings.options.clone()));
        query.extend(endpoint.database().map(|database| ("database".to_owned(), database)));
        // Credentials go in a header, which servers do not log.
        let (user, password) = (query.remove("user"), query.remove("password").map(|text| Secret::new(&text)));
        url.query_pairs_mut().extend_pairs(query);

        let mut http = reqwest::blocking::Client::builder().connect_timeout(CONNECT).timeout(SILENCE);
        http = http.tcp_keepalive(CONNECT).redirect(reqwest::redirect::Policy::none());
        // The server closes idle connections after a few seconds.
        http = http.pool_idle_timeout(Duration::from_secs(2));
        if is_loopback(host) {
            http = http.no_proxy();
        }
        for der in endpoint.certificates(None)? {
            http = http.add_root_certificate(
                reqwest::Certificate::from_der(&der).or_kind(ErrorKind::Settings, "a certificate is not valid")?,
            );
        }
        Ok(Self {
            http: http.build().or_failed("could not set up HTTP")?,
            url,
            user: endpoint.user().or(user).unwrap_or_else(|| "default".to_owned()),
            password: endpoint.password().or(password),
            shown: endpoint.to_string(),
        })
    }

    /// `body` is a statement, followed by its data if it has any. Parameters are as [`parameter`] writes them.
    fn send(&self, body: Vec<u8>, parameters: &[(&str, &str)]) -> Result<Response> {
        let mut url = self.url.clone();
        url.query_pairs_mut().extend_pairs(parameters.iter().map(|(name, value)| (format!("param_{name}"), value)));
        let request = self.http.post(url).basic_auth(&self.user, self.password.as_ref().map(Secret::expose));
        let response = request.body(body).send().map_err(|cause| {
            let cause = cause.without_url();
            let root = std::iter::successors(Some(&cause as &dyn std::error::Error), |cause| cause.source()).last();
            Error::transient(format!("could not reach {}", self.shown)).detail(root.unwrap_or(&cause)).hint(
                "Check that the server is up, and that `url` has its HTTP port. For a private certificate authority, \
                 set `ca_certificate`; for a server without TLS, begin `url` with clickhouse+http://.",
            )
        })?;
        if response.status().is_success() { Ok(response) } else { Err(refusal(response)) }
    }

    pub fn execute(&self, body: impl Into<Vec<u8>>, parameters: &[(&str, &str)]) -> Result<()> {
        let mut rest = Vec::new();
        self.send(body.into(), parameters)?.take(ERROR_BYTES).read_to_end(&mut rest).map_err(cut_off)?;
        if rest.is_empty() { Ok(()) } else { Err(Error::transient("ClickHouse failed after it had begun to answer")) }
    }

    /// The rows of a query whose `N` columns are all of type `String`.
    pub fn texts<const N: usize>(&self, sql: &str, parameters: &[(&str, &str)]) -> Result<Vec<[String; N]>> {
        let mut input = BufReader::new(self.send(format!("{sql}\nFORMAT RowBinary").into(), parameters)?);
        let mut rows = Vec::new();
        while !input.fill_buf().map_err(cut_off)?.is_empty() {
            let mut row = [const { String::new() }; N];
            for text in &mut row {
                *text = read_text(&mut input)?;
            }
            rows.push(row);
        }
        Ok(rows)
    }
}

/// A text as the value of a `String` parameter, or between the quotes of an array's element.
pub fn parameter(text: &str) -> String {
    let escape =
        |byte: u8| if byte.is_ascii_alphanumeric() { char::from(byte).to_string() } else { format!("\\x{byte:02x}") };
    text.bytes().map(escape).collect()
}

fn cut_off(cause: std::io::Error) -> Error {
    Error::transient("ClickHouse's answer was cut off").detail(cause.kind())
}

fn refusal(response: Response) -> Error {
    let status = response.status();
    let code =
        response.headers().get("X-ClickHouse-Exception-Code").and_then(|code| code.to_str().ok()?.parse::<u32>().ok());
    let mut body = Vec::new();
    let _ = response.take(ERROR_BYTES).read_to_end(&mut body);
    let body = String::from_utf8_lossy(&body);
    let text = body.split_once("DB::Exception: ").map_or(&*body, |(_, text)| text).lines().next().unwrap_or_default();
    let (kind, hint) = match code {
        // Timeouts, overload (252 is too many parts), a full disk, and trouble with replicas.
        Some(159 | 202 | 203 | 209 | 210 | 236 | 241 | 242 | 243 | 252 | 319 | 394 | 439 | 517 | 692 | 745 | 999) => {
            (ErrorKind::Transient, None)
        }
        Some(81 | 192..=194 | 516) => {
            (ErrorKind::Settings, Some("Check the user, the password and the database's name."))
        }
        Some(115) => (ErrorKind::Settings, Some("Correct `options`.")),
        Some(164 | 497) => (ErrorKind::Denied, Some("Grant that right to the user in `url`.")),
        // A constraint, or `throwIf` in a materialized view.
        Some(395 | 469) => (ErrorKind::Refused, None),
        Some(_) => (ErrorKind::Failed, None),
        None if status.is_server_error() || status.as_u16() == 429 => (ErrorKind::Transient, None),
        None => (ErrorKind::Settings, Some("Check that `url` has ClickHouse's HTTP port, usually 8443 or 8123.")),
    };
    let message = match code {
        // These quote the values that they could not take.
        Some(code @ (6 | 25..=27 | 38 | 41 | 72 | 117 | 469)) => {
            format!("ClickHouse: {} (code {code})", text.split(['\'', '.']).next().unwrap_or_default())
        }
        Some(code) => format!("ClickHouse: {} (code {code})", &text[..text.floor_char_boundary(400)]),
        None => format!("the server answered {status}"),
    };
    Error { hint: hint.map(str::to_owned), ..Error::new(kind, message) }
}

fn read_byte(input: &mut impl Read) -> Result<u8> {
    let mut byte = [0];
    input.read_exact(&mut byte).map_err(cut_off)?;
    Ok(byte[0])
}

fn read_text(input: &mut impl Read) -> Result<String> {
    let mut length = 0;
    for shift in (0..35).step_by(7) {
        let byte = read_byte(input)?;
        length |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    if length > MAX_VALUE_BYTES {
        return Err(Error::failed(format!("a value is larger than {} MB", MAX_VALUE_BYTES >> 20))
            .hint("Leave it out of the query."));
    }
    let mut bytes = vec![0; length as usize];
    input.read_exact(&mut bytes).map_err(cut_off)?;
    Ok(String::from_utf8(bytes).unwrap_or_else(|invalid| text_of(invalid.as_bytes())))
}

pub(crate) fn read(endpoint: &Endpoint, sql: &str, stop: &CancellationToken, output: &mut Output) -> Result<()> {
    // No settings are sent, since a read-only user may change none. As a subquery, the SQL can only read.
    let client = Client::new(endpoint, &[])?;
    let query_error = |error: Error| match error.kind {
        ErrorKind::Failed | ErrorKind::Refused => {
            Error { kind: ErrorKind::Settings, ..error }.hint("Correct the model's `sql`, which must be one SELECT.")
        }
        _ => error,
    };
    let described = client.texts::<7>(&format!("DESCRIBE (\n{sql}\n)"), &[]).map_err(query_error)?;
    let (columns, texts): (Vec<_>, Vec<_>) = described.iter().map(|[name, ty, ..]| as_text(name, ty)).unzip();
    output.columns(columns)?;
    if !output.wants_rows {
        return Ok(());
    }
    let select = format!("SELECT toUInt8({ROW_MARK}), {} FROM (\n{sql}\n)\nFORMAT RowBinary", texts.join(", "));
    let mut input = BufReader::with_capacity(64 << 10, unless_stopped(client, select, stop).map_err(query_error)?);
    while !input.fill_buf().map_err(cut_off)?.is_empty() {
        if stop.is_cancelled() {
            return Err(stopped());
        }
        if read_byte(&mut input)? != ROW_MARK {
            return Err(Error::transient("the query failed part of the way through")
                .hint("ClickHouse's query log has the cause."));
        }
        output.row(|_, _| {
            Ok(if read_byte(&mut input)? == 0 { Cell::Text(read_text(&mut input)?) } else { Cell::Null })
        })?;
    }
    Ok(())
}

/// A query may think for minutes before its first row, and a blocking request cannot be called off.
fn unless_stopped(client: Client, sql: String, stop: &CancellationToken) -> Result<Response> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || drop(sender.send(client.send(sql.into(), &[]))));
    loop {
        match receiver.recv_timeout(LOOK_EVERY) {
            Ok(response) => return response,
            Err(mpsc::RecvTimeoutError::Timeout) if !stop.is_cancelled() => {}
            Err(_) => return Err(stopped()),
        }
    }
}

pub fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('\\', "\\\\").replace('`', "\\`"))
}

/// A column, and an expression that gives its values as text that `Value::parse` reads.
fn as_text(name: &str, ty: &str) -> (Column, String) {
    let bare = ty.trim_start_matches("LowCardinality(").trim_start_matches("Nullable(");
    let is = |families: &[&str]| families.iter().any(|family| bare.starts_with(family));
    let value = quoted(name);
    let (ty, text) = match () {
        () if is(&["DateTime"]) => (ColumnType::Time, format!("toString({value}, 'UTC')")),
        () if is(&["Array", "Map", "Tuple", "JSON", "Nested"]) => (ColumnType::Json, format!("toJSONString({value})")),
        () => {
            let ty = match () {
                () if is(&["Date"]) => ColumnType::Date,
                () if is(&["Bool"]) => ColumnType::Bool,
                () if is(&["Int8", "Int16", "Int32", "Int64", "UInt8", "UInt16", "UInt32"]) => ColumnType::Integer,
                () if is(&["Int128", "Int256", "UInt", "Decimal", "Float", "BFloat"]) => ColumnType::Number,
                () => ColumnType::Text,
            };
            (ty, format!("toString({value})"))
        }
    };
    (Column::new(name, ty), format!("CAST({text} AS Nullable(String))"))
}
