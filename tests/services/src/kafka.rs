//! Apache Kafka, from its jars on Maven Central.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::server::keep_until_exit;
use crate::{Proxy, Server, free_port, install, output};

/// Holds the shared broker's address.
pub const VARIABLE: &str = "SPOKE_TEST_KAFKA";
/// Of every user of a secured broker.
pub const PASSWORD: &str = "kafka-password-MARKED";

const CLUSTER_ID: &str = "c3Bva2UtdGVzdC1rYWZrYQ";
const STARTED: &str = "Kafka Server started";

/// Small and quick to settle. All else, the size of a message too, is as Kafka comes.
pub(crate) const TUNING: [(&str, &str); 9] = [
    ("process.roles", "broker,controller"),
    ("controller.listener.names", "CONTROLLER"),
    ("offsets.topic.num.partitions", "3"),
    ("transaction.state.log.num.partitions", "3"),
    ("group.initial.rebalance.delay.ms", "0"),
    ("transaction.abort.timed.out.transaction.cleanup.interval.ms", "1000"),
    ("log.cleaner.dedupe.buffer.size", "8388608"),
    ("log.cleaner.backoff.ms", "2000"),
    ("log.index.size.max.bytes", "262144"),
];

/// The address of the broker that tests share: give each pipeline a [`unique_name`](crate::unique_name).
/// `scripts/test` starts one for the whole run. A test binary that runs on its own starts its own.
pub fn shared() -> &'static str {
    static ADDRESS: LazyLock<String> = LazyLock::new(|| {
        std::env::var(VARIABLE).unwrap_or_else(|_| {
            let cluster = Cluster::start(1);
            let (address, dir) = (cluster.brokers(), cluster.dir.path().to_owned());
            keep_until_exit(cluster, &dir);
            address
        })
    });
    &ADDRESS
}

/// Brokers of one test's own, which it may kill and cut off.
pub struct Cluster {
    nodes: Vec<Node>,
    dir: TempDir,
}

struct Node {
    port: u16,
    secure_port: u16,
    proxy: Proxy,
    properties: PathBuf,
    server: Option<Server>,
}

fn java(main: &str) -> Command {
    let mut java = install::java();
    java.args(["-Xmx768m", "-cp", &install::jars("kafka", include_str!("../kafka-pom.xml")), main]);
    java
}

impl Cluster {
    /// With three brokers, topics have three replicas and writes need two.
    pub fn start(brokers: usize) -> Self {
        Self::launch(brokers, &[])
    }

    /// One broker that also takes TLS with SCRAM-SHA-512 from these users, who may do only what [`Self::grant`] allows.
    pub fn secured(users: &[&str]) -> Self {
        Self::launch(1, users)
    }

    fn launch(brokers: usize, users: &[&str]) -> Self {
        let mut cluster = Self { nodes: Vec::new(), dir: TempDir::with_prefix("spoke-kafka-").unwrap() };
        let security = if users.is_empty() { String::new() } else { cluster.security() };
        let controllers = Vec::from_iter((0..brokers).map(|_| free_port()));
        let voters = Vec::from_iter(controllers.iter().enumerate().map(|(id, port)| format!("{id}@127.0.0.1:{port}")));
        let (voters, in_sync) = (voters.join(","), brokers.min(2));
        let tuning = String::from_iter(TUNING.map(|(key, value)| format!("{key}={value}\n")));
        for (id, controller) in controllers.iter().enumerate() {
            let (port, behind_proxy, secure_port) = (free_port(), free_port(), free_port());
            let proxy = Proxy::to(&format!("127.0.0.1:{behind_proxy}"));
            let secure = if users.is_empty() { String::new() } else { format!(",SECURE://127.0.0.1:{secure_port}") };
            let direct = format!("PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}{secure}");
            let (data, proxied) = (cluster.dir.path().join(id.to_string()), proxy.address());
            let text = format!(
                "{tuning}{security}
                node.id={id}
                log.dirs={}
                controller.quorum.voters={voters}
                listeners={direct},PROXIED://127.0.0.1:{behind_proxy}
                advertised.listeners={direct},PROXIED://{proxied}
                listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,PROXIED:PLAINTEXT,SECURE:SASL_SSL
                offsets.topic.replication.factor={brokers}
                transaction.state.log.replication.factor={brokers}
                transaction.state.log.min.isr={in_sync}",
                data.display()
            );
            let properties = data.with_extension("properties");
            std::fs::write(&properties, text).unwrap();
            let mut format = java("kafka.tools.StorageTool");
            format.args(["format", "--cluster-id", CLUSTER_ID, "--config"]).arg(&properties);
            output(
                format.args(
                    users.iter().map(|user| format!("--add-scram=SCRAM-SHA-512=[name={user},password={PASSWORD}]")),
                ),
            );
            cluster.nodes.push(Node { port, secure_port, proxy, properties, server: None });
        }
        cluster.revive();
        cluster
    }

    fn security(&self) -> String {
        let (key, keystore) = (self.dir.path().join("key.pem"), self.dir.path().join("keystore.pem"));
        let request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=broker -addext subjectAltName=IP:127.0.0.1 -keyout";
        output(Command::new("openssl").args(request.split(' ')).arg(&key).arg("-out").arg(self.certificate()));
        std::fs::write(&keystore, [key, self.certificate()].map(|path| std::fs::read(path).unwrap()).concat()).unwrap();
        format!(
            "ssl.keystore.type=PEM
            ssl.keystore.location={}
            sasl.enabled.mechanisms=SCRAM-SHA-512
            listener.name.secure.scram-sha-512.sasl.jaas.config=\
                org.apache.kafka.common.security.scram.ScramLoginModule required;
            authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
            super.users=User:ANONYMOUS",
            keystore.display()
        )
    }

    fn addresses(&self, address: impl Fn(&Node) -> String) -> String {
        Vec::from_iter(self.nodes.iter().map(address)).join(",")
    }

    /// Plain, and on a secured broker allowed everything.
    pub fn brokers(&self) -> String {
        self.addresses(|node| format!("127.0.0.1:{}", node.port))
    }

    /// Clients that start from here stay behind the proxies that [`Self::cut`] cuts.
    pub fn proxied_brokers(&self) -> String {
        self.addresses(|node| node.proxy.address())
    }

    pub fn secure_brokers(&self) -> String {
        self.addresses(|node| format!("127.0.0.1:{}", node.secure_port))
    }

    /// For a client's `ssl.ca.location`.
    pub fn certificate(&self) -> PathBuf {
        self.dir.path().join("certificate.pem")
    }

    /// Each grant is like `reader Write Topic crm.raw`. A name that ends in `*` is a prefix.
    pub fn grant(&self, grants: &[String]) {
        output(java(concat!(env!("CARGO_MANIFEST_DIR"), "/Grant.java")).arg(self.brokers()).args(grants));
    }

    pub fn cut(&self) {
        self.nodes.iter().for_each(|node| node.proxy.cut());
    }

    pub fn mend(&self) {
        self.nodes.iter().for_each(|node| node.proxy.mend());
    }

    /// With SIGKILL. Brokers count from 0.
    pub fn kill(&mut self, broker: usize) {
        self.nodes[broker].server = None;
    }

    /// Starts every broker that is down, and waits for them.
    pub fn revive(&mut self) {
        for node in self.nodes.iter_mut().filter(|node| node.server.is_none()) {
            let log = node.properties.with_extension("log");
            std::fs::write(&log, "").unwrap();
            node.server = Some(Server::spawn(java("kafka.Kafka").arg(&node.properties), &log));
        }
        for server in self.nodes.iter_mut().filter_map(|node| node.server.as_mut()) {
            server.wait_until(|server| server.log().contains(STARTED));
        }
    }
}
