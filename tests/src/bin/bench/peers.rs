//! Three other connectors on the same load. They believe that they call HubSpot, so they run with only loopback.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use spoke_simulator::{CLIENT_ID, CLIENT_SECRET, Simulator};
use spoke_test_services::{install, output};

use crate::meter::{Usage, report};
use crate::{Bench, load};

const SEALED: &str = "SPOKE_BENCH_SEALED";
const START: &str = "2020-01-01T00:00:00Z";

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Peer {
    Singer,
    Meltano,
    MeltanoWithLinks,
    Airbyte,
}

/// Installs the peers, and runs this program again in a network namespace of its own.
pub fn compare(bench: &Bench) {
    bench.peers().iter().for_each(|peer| drop(peer.python()));
    let mut sealed = Command::new("unshare");
    sealed.args(["--map-root-user", "--net", "sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"]);
    sealed.arg(std::env::current_exe().unwrap()).args(std::env::args_os().skip(1));
    assert!(sealed.env(SEALED, "true").status().unwrap().success(), "the comparison failed");
}

pub fn is_sealed() -> bool {
    std::env::var_os(SEALED).is_some()
}

pub fn compare_sealed(bench: &Bench) {
    let peers = Vec::from_iter(bench.peers().iter().map(|peer| (peer, peer.load(&load::account(bench)))));
    let spoke = load::with_links(bench);
    for (peer, usage) in peers {
        let (faster, thriftier) = (usage.wall / spoke.wall, usage.cpu / spoke.cpu);
        report(format!("Spoke against {peer:?}"), format!("{faster:.1} times as fast, on 1/{thriftier:.1} of the CPU"));
    }
}

impl Peer {
    fn python(self) -> PathBuf {
        match self {
            Self::Singer => install::python("peer-singer", &["tap-hubspot==4.5.0"]),
            Self::Meltano | Self::MeltanoWithLinks => install::python("peer-meltano", &["meltano-tap-hubspot==0.10.1"]),
            Self::Airbyte => install::python("peer-airbyte", &["airbyte-source-hubspot==5.7.0"]),
        }
    }

    fn settings(self, sim: &Simulator) -> Value {
        match self {
            Self::Singer => json!({
                "client_id": CLIENT_ID, "client_secret": CLIENT_SECRET, "refresh_token": sim.refresh_token(),
                "api_key": sim.token(), "redirect_uri": "http://127.0.0.1", "start_date": START,
            }),
            Self::Meltano => json!({ "access_token": sim.token(), "start_date": START }),
            Self::MeltanoWithLinks => json!({
                "access_token": sim.token(), "start_date": START, "associations": { "contact": ["company", "deal"] },
            }),
            Self::Airbyte => json!({
                "credentials": { "credentials_title": "Private App Credentials", "access_token": sim.token() },
                "start_date": START,
            }),
        }
    }

    /// The program with its arguments to discover streams, and to read them.
    fn command_lines(self) -> [&'static str; 2] {
        match self {
            Self::Singer => ["tap-hubspot --discover", "tap-hubspot --properties catalog.json"],
            Self::Meltano | Self::MeltanoWithLinks => ["tap-hubspot --discover", "tap-hubspot --catalog catalog.json"],
            Self::Airbyte => ["source-hubspot discover", "source-hubspot read --catalog catalog.json"],
        }
    }

    /// A catalog that selects all of contacts, and any stream of links that the settings have added.
    fn catalog(self, discovered: &str) -> Value {
        if self == Self::Airbyte {
            let message = discovered.lines().find(|line| line.contains("\"CATALOG\"")).expect("a catalog");
            let message: Value = serde_json::from_str(message).unwrap();
            let contacts = message["catalog"]["streams"].as_array().unwrap().iter().find(|s| s["name"] == "contacts");
            return json!({ "streams": [{ "stream": contacts, "sync_mode": "incremental", "destination_sync_mode": "append" }] });
        }
        let mut catalog: Value = serde_json::from_str(discovered).unwrap();
        for stream in catalog["streams"].as_array_mut().unwrap() {
            let is_chosen =
                stream["stream"].as_str().is_some_and(|name| name == "contacts" || name.ends_with("_associations"));
            for entry in stream["metadata"].as_array_mut().unwrap() {
                entry["metadata"]["selected"] = is_chosen.into();
            }
        }
        catalog
    }

    /// Discovery is not timed, and it leaves Python's bytecode compiled.
    fn load(self, sim: &Simulator) -> Usage {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, json: Value| std::fs::write(folder.path().join(name), json.to_string()).unwrap();
        let [mut discover, read] = self.command_lines().map(|line| {
            let mut command = Command::new(self.python());
            command.args(["-c", include_str!("peer.py"), &sim.url()]).args(line.split(' '));
            command.args(["--config", "settings.json"]).env("PYTHONDONTWRITEBYTECODE", "").current_dir(folder.path());
            command
        });
        write("settings.json", self.settings(sim));
        write("catalog.json", self.catalog(&output(&mut discover)));
        sim.reset_calls();
        let file = folder.path().join("output");
        let usage = Usage::of(&read, &file);
        assert_eq!(records_in(&file), sim.count("contacts"), "{self:?} did not emit every contact");
        report(format!("{self:?}"), format!("{usage}, {} calls", sim.calls().total()));
        usage
    }
}

/// Counts distinct ids, since a peer may emit a record twice.
fn records_in(file: &Path) -> usize {
    let lines = BufReader::new(File::open(file).unwrap()).lines();
    let messages = lines.filter_map(|line| serde_json::from_str::<Value>(&line.unwrap()).ok());
    let id = |message: Value| Some(message.pointer("/record/data/id").or(message.pointer("/record/id"))?.to_string());
    messages.filter_map(id).collect::<HashSet<_>>().len()
}
