//! Apicurio Registry, through its Confluent-compatible API.

use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::server::keep_until_exit;
use crate::{Proxy, Server, free_port, install, output};

/// Holds the shared registry's host and port.
pub const VARIABLE: &str = "SPOKE_TEST_REGISTRY";
const VERSION: &str = "2.3.1.Final";

/// The host and port of the registry that tests share, started like [`kafka::shared`](crate::kafka::shared).
pub fn address() -> &'static str {
    static ADDRESS: LazyLock<String> = LazyLock::new(|| std::env::var(VARIABLE).unwrap_or_else(|_| start()));
    &ADDRESS
}

/// For `schema_registry`.
pub fn url() -> String {
    url_at(address())
}

/// The same, for the address of a [`Proxy`] in front of it.
pub fn url_at(address: &str) -> String {
    format!("http://{address}/apis/ccompat/v6")
}

/// A front that demands basic authentication, which Apicurio itself offers only with an identity server.
pub fn with_password(user: &str, password: &str) -> Proxy {
    Proxy::demanding_password(address(), user, password)
}

fn start() -> String {
    let home = install::cached("apicurio", VERSION, |dir| {
        let artifact = format!("-Dartifact=io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all");
        output(install::maven(dir).args(["dependency:copy", &artifact, "-DoutputDirectory=."]));
        output(
            Command::new("tar").arg("xf").arg(format!("apicurio-registry-app-{VERSION}-all.tar.gz")).current_dir(dir),
        );
    });
    let (dir, port) = (TempDir::with_prefix("spoke-registry-").unwrap().keep(), free_port());
    let mut java = install::java();
    java.args(["-Xmx256m", "-Dquarkus.http.host=127.0.0.1", &format!("-Dquarkus.http.port={port}"), "-jar"]);
    java.arg(home.join(format!("apicurio-registry-app-{VERSION}-runner.jar"))).current_dir(&dir);
    let mut server = Server::spawn(&java, &dir.join("registry.log"));
    let address = format!("127.0.0.1:{port}");
    let subjects = format!("{}/subjects", url_at(&address));
    let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    server.wait_until(|_| client.get(&subjects).send().is_ok_and(|reply| reply.status().is_success()));
    keep_until_exit(server, &dir);
    address
}
