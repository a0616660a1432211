//! DuckDB's library, which is its ADBC driver, and its command-line client.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use crate::install;

static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| install::conda("duckdb", &["libduckdb=1.5.1", "duckdb-cli=1.5.1"]));

pub fn driver() -> PathBuf {
    PREFIX.join("lib").join(format!("libduckdb{}", std::env::consts::DLL_SUFFIX))
}

fn client(file: &Path) -> Command {
    let mut client = Command::new(PREFIX.join("bin/duckdb"));
    client.args(["-init", "/dev/null", "-batch", "-list", "-noheader", "-separator", "\t", "-nullvalue", ""]);
    client.args(["-cmd", "SET autoinstall_known_extensions = false"]).arg(file);
    client
}

/// Tries until the file is free.
fn patiently<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(done) = attempt() {
            return done;
        }
        assert!(began.elapsed() < Duration::from_secs(120), "the DuckDB file was never free");
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// Returns rows as lines, with tabs between the columns and nothing for null.
pub fn query(file: &Path, sql: &str) -> String {
    patiently(|| {
        let done = client(file).arg(sql).output().unwrap();
        let complaint = String::from_utf8_lossy(&done.stderr);
        assert!(done.status.success() || complaint.contains("Could not set lock"), "{sql}: {complaint}");
        done.status.success().then(|| String::from_utf8(done.stdout).unwrap())
    })
}

/// Keeps the file open, as an analyst does, for as long as `meanwhile` takes.
pub fn hold(file: &Path, meanwhile: impl FnOnce()) {
    let mut analyst = patiently(|| {
        let mut analyst =
            client(file).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let asked = analyst.stdin.as_mut().unwrap().write_all(b"SELECT 'open';\n");
        let is_open = asked.is_ok() && BufReader::new(analyst.stdout.as_mut().unwrap()).lines().next().is_some();
        if is_open { Some(analyst) } else { analyst.wait().ok().and(None) }
    });
    meanwhile();
    analyst.wait().unwrap();
}
