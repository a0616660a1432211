//! Kafka with TLS, SCRAM and the ACLs that `docs/kafka.md` lists, and a registry with a password.

use spoke_simulator::{Config, Simulator};
use spoke_test_services::kafka::{Cluster, PASSWORD};
use spoke_test_services::registry;
use spoke_tests::receiver::Receiver;
use spoke_tests::{Backend, Pipeline, Process, repository};

const STAGES: [&str; 3] = ["reader", "processor", "writer"];

/// The table of ACLs in the manual, as grants.
fn documented_grants(pipeline: &str) -> Vec<String> {
    let manual = std::fs::read_to_string(repository().join("docs/kafka.md")).unwrap();
    let rows = manual.lines().skip_while(|line| !line.starts_with("| User |")).skip(2);
    let mut grants = Vec::new();
    for row in rows.take_while(|line| line.starts_with('|')) {
        let row = row.replace(['`', ' '], "").replace("hubspot.", &format!("{pipeline}."));
        let [_, users, resource, names, operations, _] = row.split('|').collect::<Vec<_>>()[..] else {
            panic!("{row}")
        };
        for (user, name) in users.split(',').flat_map(|user| names.split(',').map(move |name| (user, name))) {
            grants.extend(operations.split(',').map(|operation| format!("{user} {operation} {resource} {name}")));
        }
    }
    grants
}

#[test]
fn each_stage_works_with_only_its_documented_acls_and_refusals_name_their_cause() {
    let cluster = Cluster::secured(&["reader", "processor", "writer", "stranger"]);
    let (registry, receiver) = (registry::with_password("spoke", PASSWORD), Receiver::start(|_| (200, "{}".into())));
    let simulator = Simulator::start(Config::instant().records("contacts", 50));
    let mut pipeline = Pipeline::new(&simulator, Backend::Kafka(cluster.secure_brokers()), "");
    pipeline.kafka = format!(
        r#"schema_registry = "{}"
        schema_registry_user = "spoke"
        schema_registry_password_file = "password"
        [kafka.options]
        "security.protocol" = "SASL_SSL"
        "sasl.mechanism" = "SCRAM-SHA-512"
        "sasl.username" = "${{KAFKA_USER}}"
        "sasl.password_file" = "password"
        "ssl.ca.location" = "ca.pem""#,
        registry::url_at(&registry.address())
    );
    let sections = format!(
        r#"[reader]
        objects = ["contacts", "owners"]
        poll_interval = "200ms"
        [models.people]
        url = "sqlite:warehouse.db"
        sql = "select 'ada@example.com' as email, 'Ada' as name"
        key = ["email"]
        [syncs.people]
        from = "people"
        object = "contacts"
        mode = "upsert"
        match = {{ property = "email", column = "email" }}
        fields = {{ firstname = "name" }}
        [targets.hook]
        url = "{}"
        streams = ["contacts"]
        {}"#,
        receiver.url,
        Pipeline::TARGET
    );
    pipeline.configure(&sections);
    std::fs::write(pipeline.path("warehouse.db"), "").unwrap();
    std::fs::write(pipeline.path("password"), format!("{PASSWORD}\n")).unwrap();
    std::fs::copy(cluster.certificate(), pipeline.path("ca.pem")).unwrap();
    cluster.grant(&documented_grants(&pipeline.name));
    let start = |pipeline: &Pipeline, stage: &str, user: &str| {
        Process::spawn(pipeline.command(&[stage]).env("KAFKA_USER", user))
    };

    let stages = STAGES.map(|stage| start(&pipeline, stage, stage));
    // The sync writes this contact into HubSpot, and the reader brings it back.
    pipeline.wait_for_rows("select firstname from contacts where email = 'ada@example.com'", &["Ada"]);
    pipeline.wait_for_rows("select count(*) > 0 from owners", &["1"]);
    let ada = simulator.find("contacts", "email", "ada@example.com").unwrap().id;
    simulator.edit("contacts", ada, &[("lastname", "Lovelace")]);
    pipeline.wait_for_rows("select count(*) > 0 from hook_replies", &["1"]);
    for stage in stages {
        let log = stage.stop().exits(0).stderr;
        assert!(!log.contains("ACL") && !log.contains(PASSWORD), "{log}");
    }

    let refused = |pipeline: &Pipeline, user: &str, cause: &str| {
        let outcome = start(pipeline, "processor", user).wait().exits(1).says(cause);
        assert!(!outcome.stderr.contains(PASSWORD), "{}", outcome.stderr);
    };
    refused(&pipeline, "stranger", "ACLs");
    std::fs::write(pipeline.path("password"), format!("{PASSWORD} mistyped")).unwrap();
    refused(&pipeline, "processor", "sasl.password");
    pipeline.kafka = pipeline.kafka.replace(r#""ssl.ca.location" = "ca.pem""#, "");
    pipeline.configure(&sections);
    refused(&pipeline, "processor", "certificate verify failed");
}
