//! Starts the shared broker and registry, runs a command with their addresses in its environment, and stops them.

use std::process::{Command, ExitCode};

use spoke_test_services::{kafka, registry};

fn main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    let mut command = Command::new(arguments.next().expect("usage: with-services COMMAND [ARGUMENT]..."));
    let registry = std::thread::spawn(registry::address);
    #[cfg(feature = "docker")]
    let (_container, broker) = spoke_test_services::docker::kafka();
    #[cfg(not(feature = "docker"))]
    let broker = kafka::shared();
    command.args(arguments).env(kafka::VARIABLE, broker).env(registry::VARIABLE, registry.join().unwrap());
    if command.status().expect("could not run the command").success() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
