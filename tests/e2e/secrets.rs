//! Plants a marked secret in every setting that takes one, and looks for the mark in all that Spoke puts out.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use spoke_simulator::{Config, Fault, Simulator, When};
use spoke_test_services::{free_port, registry};
use spoke_tests::receiver::Receiver;
use spoke_tests::topics::read_topic;
use spoke_tests::{Backend, Pipeline, equal, wait_for};

const MARK: &str = "MARKEDSECRET";
/// A CRM value, which belongs in topics and tables but not in logs, traces or status.
const PERSONAL: &str = "MARKEDPERSON";

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

#[track_caller]
fn assert_lacks(place: &str, bytes: &[u8], marks: &[&str]) {
    let text = String::from_utf8_lossy(bytes);
    for mark in marks {
        let line = text.lines().find(|line| line.contains(mark));
        assert!(line.is_none(), "{place} holds {mark}: {:.300}", line.unwrap());
    }
}

fn no_secret_gets_out(backend: Backend) {
    let sim =
        Simulator::start(Config { token: format!("pat-na1-{MARK}"), ..Config::instant().records("contacts", 20) });
    sim.edit("contacts", sim.ids("contacts")[0], &[("city", PERSONAL)]);
    sim.inject(Fault::Status(502), When::next(1).after(3));
    let (collector, hook) = (Receiver::start(|_| (200, String::new())), Receiver::start(|_| (500, String::new())));
    let guarded = registry::with_password("spoke", MARK);
    let mut pipeline = Pipeline::new(&sim, backend, "");
    pipeline.kafka = format!(
        "schema_registry = \"{}\"\nschema_registry_user = \"spoke\"\nschema_registry_password = \"{MARK}\"\n\
         options = {{ \"sasl.username\" = \"spoke\", \"sasl.password\" = \"{MARK}\" }}",
        registry::url_at(&guarded.address())
    );
    let closed = free_port();
    pipeline.configure(&format!(
        r#"
[reader]
objects = ["contacts"]
poll_interval = "300ms"
hash_key = "{MARK}{MARK}"
streams.contacts.hash = ["email"]

[targets.down]
url = "postgres://spoke:{MARK}@127.0.0.1:{closed}/crm"

[targets.hook]
url = "{}/{MARK}?key={MARK}"
streams = ["contacts"]
send_existing = true
headers = {{ Authorization = "Bearer {MARK}" }}
signing_secret = "whsec_{MARK}"

[models.unreachable]
url = "clickhouse+http://spoke@127.0.0.1:{closed}/crm"
password = "{MARK}"
sql = "select 1 as id"
key = ["id"]
{}"#,
        hook.url,
        Pipeline::TARGET
    ));
    let (address, token) = (format!("127.0.0.1:{}", free_port()), format!("{MARK}{MARK}"));
    let env =
        [("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url), ("SPOKE_LOG", "debug"), ("SPOKE_CONSOLE_TOKEN", &token)];
    pipeline.env.extend(env.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let running = pipeline.start(&["run", "--listen", &address]);
    pipeline.wait_for_rows("select count(*) from contacts", &[20]);
    wait_for("every failure to show", || {
        let status = pipeline.run(&["status", "--json"]).stdout;
        equal(["targets.down", "targets.hook", "models.unreachable"].map(|subject| status.contains(subject)), [true; 3])
    });

    for (path, marks) in [
        ("/metrics", &[MARK, PERSONAL][..]),
        ("/api/overview", &[MARK, PERSONAL]),
        ("/api/streams/contacts", &[MARK]),
        ("/api/rejects", &[MARK]),
    ] {
        let reply = reqwest::blocking::Client::new().get(format!("http://{address}{path}")).bearer_auth(&token).send();
        assert_lacks(path, &reply.unwrap().error_for_status().unwrap().bytes().unwrap(), marks);
    }
    let mut outcomes =
        Vec::from([&["status"][..], &["status", "--json"], &["check"], &["rejects"]].map(|args| pipeline.run(args)));
    outcomes.push(running.stop().exits(0));
    for outcome in outcomes {
        assert_lacks("the output", [outcome.stdout, outcome.stderr].concat().as_bytes(), &[MARK, PERSONAL]);
    }
    assert!(collector.posted().iter().any(|posted| posted.path == "/v1/traces"));
    collector.posted().iter().for_each(|posted| assert_lacks(&posted.path, &posted.body, &[MARK, PERSONAL]));
    let state =
        ["reader", "processor", "status", "spending", "catalog", "target.hook"].map(|name| format!("state.{name}"));
    for topic in state.iter().map(String::as_str).chain(["raw", "contacts"]) {
        let look =
            |key: &[u8], value: Option<&[u8]>| assert_lacks(topic, &[key, value.unwrap_or_default()].concat(), &[MARK]);
        read_topic(&pipeline, &format!("{}.{topic}", pipeline.name), look);
    }
    assert_lacks("crm.db", &std::fs::read(pipeline.path("crm.db")).unwrap(), &[MARK]);
    for file in files(&pipeline.path(".spoke")) {
        assert_lacks(&file.display().to_string(), &std::fs::read(&file).unwrap(), &[MARK]);
        let closed_to_others = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o077 == 0;
        let within = file.ancestors().take_while(|path| *path != pipeline.folder());
        assert!(file.ends_with(".gitignore") || within.into_iter().any(closed_to_others), "{file:?} is open to others");
    }
}

#[test]
fn no_secret_gets_out_embedded() {
    no_secret_gets_out(Backend::Embedded);
}

#[test]
fn no_secret_gets_out_on_kafka() {
    no_secret_gets_out(Backend::kafka());
}
