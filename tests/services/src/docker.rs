//! The shared broker in a container, where a Docker engine runs.

use testcontainers::core::{IntoContainerPort, WaitFor};
use testcontainers::runners::SyncRunner;
use testcontainers::{Container, GenericImage, ImageExt};

use crate::free_port;
use crate::kafka::TUNING;

/// Returns the container, which is removed when dropped, and the broker's address.
pub fn kafka() -> (Container<GenericImage>, String) {
    let port = free_port();
    let address = format!("127.0.0.1:{port}");
    let advertised = format!("HOST://{address},PLAINTEXT://localhost:19092");
    let own = [
        ("node.id", "0"),
        ("controller.quorum.voters", "0@localhost:9093"),
        ("listeners", "HOST://:9092,PLAINTEXT://localhost:19092,CONTROLLER://localhost:9093"),
        ("advertised.listeners", &advertised),
        ("listener.security.protocol.map", "HOST:PLAINTEXT,PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT"),
        ("offsets.topic.replication.factor", "1"),
        ("transaction.state.log.replication.factor", "1"),
        ("transaction.state.log.min.isr", "1"),
    ];
    let image =
        GenericImage::new("apache/kafka", "4.1.0").with_wait_for(WaitFor::message_on_stdout("Kafka Server started"));
    let mut request = image.with_mapped_port(port, 9092.tcp()).with_host_config_modifier(|host| {
        let bindings = host.port_bindings.iter_mut().flatten().flat_map(|(_, bindings)| bindings.iter_mut().flatten());
        bindings.for_each(|binding| binding.host_ip = Some("127.0.0.1".into()));
    });
    for (key, value) in TUNING.into_iter().chain(own) {
        request = request.with_env_var(format!("KAFKA_{}", key.replace('.', "_").to_uppercase()), value);
    }
    (request.start().expect("could not start Kafka in Docker"), address)
}
