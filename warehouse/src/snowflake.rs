//! Snowflake: logging in, and sorting its errors.

use adbc_core::error::Status;
use spoke_proto::{Error, ErrorKind, Result};
use url::form_urlencoded::Serializer;

use crate::Endpoint;
use crate::adbc::{Connection, Driver, without_values};
use crate::endpoint::is_loopback;

const DRIVER: Driver = Driver {
    names: &["snowflake", "adbc_driver_snowflake"],
    entry_point: "AdbcDriverInit",
    how_to_install: "Install it with `dbc install snowflake`, or with `pip install adbc-driver-snowflake` and set \
                     `driver` to the path of libadbc_driver_snowflake.so in that package.",
    error,
    // Snowflake stores a name that was typed without quotes in upper case.
    column_name: |name| if name.contains(char::is_lowercase) { name.to_owned() } else { name.to_ascii_lowercase() },
};

/// Parameters of the driver's connection string, which the URL may override.
const PARAMETERS: [(&str, &str); 4] =
    [("application", "Spoke"), ("disableTelemetry", "true"), ("loginTimeout", "30"), ("maxRetryCount", "2")];

const OPTIONS: [(&str, &str); 3] = [
    ("adbc.snowflake.sql.client_option.disable_telemetry", "true"),
    ("adbc.snowflake.sql.client_option.use_high_precision", "true"),
    // Nanoseconds would overflow after the year 2262.
    ("adbc.snowflake.sql.client_option.max_timestamp_precision", "microseconds"),
];

fn error(cause: adbc_core::error::Error) -> Error {
    let state = String::from_iter(cause.sqlstate.map(|code| char::from(code as u8)));
    let said = cause.message.trim_start_matches("[Snowflake] ");
    let described = |kind, said: &str| Error::new(kind, format!("Snowflake: {said}"));
    match (cause.vendor_code, &state[..2]) {
        // The session has expired, or a lock was not given in time.
        (390_111..=390_115 | 625, _) => described(ErrorKind::Transient, said),
        (390_000..=394_999 | 260_000..=260_008 | 261_004, _) | (_, "28") => described(ErrorKind::Settings, said)
            .hint("Check the account and user in `url`, its role and warehouse, and `private_key` or `password`."),
        (606, _) => described(ErrorKind::Settings, said).hint("Add ?warehouse=NAME to `url`, and grant USAGE on it."),
        (3001, _) => described(ErrorKind::Denied, said).hint("Grant the privilege to the role in `url`."),
        (100_000..=100_999, "22" | "23" | "54") => described(ErrorKind::Refused, &without_values(said)),
        (100_000..=100_999, _) => described(ErrorKind::Failed, &without_values(said)),
        (_, "02" | "0A" | "22" | "42") => described(ErrorKind::Failed, said),
        _ if matches!(cause.status, Status::InvalidArguments | Status::NotImplemented) => {
            described(ErrorKind::Failed, said)
        }
        _ => described(ErrorKind::Transient, said),
    }
}

/// The URL as the driver takes it. Credentials go separately, so that no error of the driver's can quote them.
fn connection_string(endpoint: &Endpoint) -> Result<String> {
    let url = endpoint.url()?;
    let (Some(host), Some(_), Some(_)) = (url.host_str(), endpoint.user(), endpoint.database()) else {
        return Err(Error::settings("`url` lacks the user, the account or the database")
            .hint("Write it as \"snowflake://user@organization-account/database/schema?warehouse=name\"."));
    };
    let is_given = |name: &str| url.query_pairs().any(|(key, _)| key == name);
    if url.query_pairs().any(|(key, value)| key == "protocol" && value != "https") && !is_loopback(host) {
        return Err(Error::settings("Snowflake is reached only over HTTPS").hint("Take `protocol` out of `url`."));
    }
    let mut query = Serializer::new(String::new());
    query.extend_pairs(PARAMETERS.into_iter().filter(|(name, _)| !is_given(name))).extend_pairs(url.query_pairs());
    let place = &url[url::Position::BeforeHost..url::Position::AfterPath];
    Ok(format!("user:password@{}?{}", place.trim_end_matches('/'), query.finish()))
}

pub fn connect(endpoint: &Endpoint) -> Result<Connection> {
    let (address, user) = (connection_string(endpoint)?, endpoint.user().unwrap_or_default());
    let (settings, password) = (&endpoint.settings, endpoint.password());
    // A key that came through a variable often has its line breaks written out.
    let key = settings.private_key.as_ref().map(|key| key.expose().replace("\\n", "\n"));
    let mut options = vec![("uri", &*address), ("username", &*user)];
    options.extend(OPTIONS);
    match (&key, &password) {
        (Some(key), _) if !key.contains("PRIVATE KEY-----") => {
            return Err(Error::settings("`private_key` is not a private key in PEM form")
                .hint("Give the whole text of rsa_key.p8, or name that file with `private_key_file`."));
        }
        (Some(key), passphrase) => {
            options.push(("adbc.snowflake.sql.auth_type", "auth_jwt"));
            options.push(("adbc.snowflake.sql.client_option.jwt_private_key_pkcs8_value", key));
            let name = "adbc.snowflake.sql.client_option.jwt_private_key_pkcs8_password";
            options.extend(passphrase.iter().map(|passphrase| (name, passphrase.expose())));
        }
        (None, Some(password)) => options.push(("password", password.expose())),
        (None, None) if settings.options.contains_key("adbc.snowflake.sql.auth_type") => {}
        (None, None) => {
            return Err(Error::settings("there is nothing to log in to Snowflake with")
                .hint("Set `private_key_file`, or `password`."));
        }
    }
    options.extend(settings.options.iter().map(|(key, value)| (key.as_str(), value.as_str())));
    Connection::open(endpoint, &DRIVER, &options)
        .map_err(|error| error.during(format!("could not log in to {endpoint}")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ConnectionSettings;

    fn string_of(url: &str) -> Result<String> {
        connection_string(&ConnectionSettings::new(url).endpoint("".as_ref())?)
    }

    #[test]
    fn the_driver_gets_the_url_without_its_credentials() {
        let string = string_of("snowflake://ann:hunter2@acme-eu/crm/raw/?warehouse=load&maxRetryCount=9").unwrap();
        assert!(string.starts_with("user:password@acme-eu/crm/raw?") && !string.contains("hunter2"), "{string}");
        assert!(string.ends_with("loginTimeout=30&warehouse=load&maxRetryCount=9"), "{string}");
        for url in ["snowflake://acme/crm", "snowflake://ann@acme", "snowflake://ann@acme/crm?protocol=http"] {
            assert_eq!(string_of(url).unwrap_err().kind, ErrorKind::Settings);
        }
    }

    #[test]
    fn errors_are_sorted_by_their_codes_and_show_no_values() {
        for (vendor_code, state, kind) in [
            (390_144, "08004", ErrorKind::Settings),
            (390_114, "08001", ErrorKind::Transient),
            (2003, "42S02", ErrorKind::Failed),
            (100_038, "22018", ErrorKind::Refused),
            (0, "\0\0\0\0\0", ErrorKind::Transient),
        ] {
            let cause = adbc_core::error::Error::with_message_and_status("value 'Ann' is bad", Status::Internal);
            let sqlstate = std::array::from_fn(|at| state.as_bytes()[at] as _);
            let error = error(adbc_core::error::Error { vendor_code, sqlstate, ..cause });
            assert_eq!((error.kind, error.message.contains("Ann")), (kind, kind != ErrorKind::Refused));
        }
    }
}
