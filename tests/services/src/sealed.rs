//! Stand-ins for cloud services, each in a network namespace that has only loopback.
//!
//! Cloud drivers look for metadata addresses and send telemetry. A test that loads one runs itself again inside the
//! service's namespace, where there is nothing else to reach.

use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use tempfile::TempDir;

use crate::server::keep_until_exit;
use crate::{Server, install, output};

const INSIDE: &str = "SPOKE_TEST_SEALED";
/// Of the stand-in, and of the desk that runs SQL with that system's own client. The namespace has no other users.
pub const SERVICE: &str = "127.0.0.1:9000";
const DESK: &str = "127.0.0.1:9001";

const VARIABLES: [(&str, &str); 4] = [
    (INSIDE, "true"),
    ("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "true"),
    ("AWS_EC2_METADATA_DISABLED", "true"),
    ("NO_PROXY", "127.0.0.1"),
];

/// A Python program that starts the stand-in and defines `answer(place, sql)`, which returns rows.
pub struct Sealed {
    program: &'static str,
    process: OnceLock<String>,
}

/// One environment for all, since they share the largest packages.
pub(crate) fn python() -> PathBuf {
    let snowflake = ["fakesnow[server]==0.12.1", "snowflake-connector-python<5", "adbc-driver-snowflake==1.11.0"];
    install::python(
        "lakes",
        &[&snowflake[..], &["deltalake==1.8.0", "moto[s3]==5.2.7", "flask", "flask-cors"]].concat(),
    )
}

impl Sealed {
    pub(crate) const fn new(program: &'static str) -> Self {
        Self { program, process: OnceLock::new() }
    }

    fn start(&self) -> String {
        let dir = TempDir::with_prefix("spoke-sealed-").unwrap();
        std::fs::write(dir.path().join("desk.py"), include_str!("desk.py")).unwrap();
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--net", "sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"]);
        command.arg(python()).args(["-c", self.program, SERVICE, DESK]);
        command.envs(VARIABLES).env("TMPDIR", dir.path()).current_dir(dir.path());
        let mut server = Server::spawn(&command, &dir.path().join("log"));
        let process = |server: &Server| Some(server.log().split_once("desk open: ")?.1.split_once('\n')?.0.to_owned());
        server.wait_until(|server| process(server).is_some());
        let (process, path) = (process(&server).unwrap(), dir.keep());
        keep_until_exit(server, &path);
        process
    }

    /// Runs the calling test beside the service. Call it first, with the whole of the test.
    pub fn enter(&self, test: impl FnOnce()) {
        if std::env::var_os(INSIDE).is_some() {
            return test();
        }
        let mut again = Command::new("nsenter");
        again.args([
            "--target",
            self.process.get_or_init(|| self.start()),
            "--user",
            "--net",
            "--preserve-credentials",
        ]);
        again.arg(std::env::current_exe().unwrap()).args(["--exact", std::thread::current().name().unwrap()]);
        let printed = output(again.envs(VARIABLES));
        assert!(printed.contains(" 1 passed"), "{printed}");
    }
}

/// Runs one statement, and returns rows as lines, with tabs between the columns and nothing for null.
pub(crate) fn ask(place: &str, sql: &str) -> String {
    assert!(std::env::var_os(INSIDE).is_some(), "the test must begin with `enter`");
    let client = reqwest::blocking::Client::builder().no_proxy().timeout(None).build().unwrap();
    let response = client.post(format!("http://{DESK}")).body(format!("{place}\n{sql}")).send().unwrap();
    let (status, text) = (response.status(), response.text().unwrap());
    assert!(status.is_success(), "{sql}: {text}");
    text
}
