//! A real Kubernetes API server with no nodes, and Helm and kubectl pointed at it alone.

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::{Server, free_port, install, output};

const PACKAGES: [&str; 4] = ["kubernetes-helm", "kubernetes-server", "kubernetes-client", "etcd"];

pub struct Kubernetes {
    servers: Vec<Server>,
    programs: PathBuf,
    dir: TempDir,
}

impl Kubernetes {
    pub fn start() -> Self {
        let programs = install::conda("kubernetes", &PACKAGES).join("bin");
        let mut cluster =
            Self { servers: Vec::new(), programs, dir: TempDir::with_prefix("spoke-kubernetes-").unwrap() };
        let [client, peer, port] = [(); 3].map(|()| free_port());
        let (client, peer) = (format!("http://127.0.0.1:{client}"), format!("http://127.0.0.1:{peer}"));
        cluster.serve(
            "etcd",
            &format!(
                "--data-dir=etcd --unsafe-no-fsync --listen-client-urls={client} --advertise-client-urls={client}
                 --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
            ),
        );
        output(Command::new("openssl").args(["genrsa", "-out", "accounts.key", "2048"]).current_dir(&cluster.dir));
        std::fs::write(cluster.dir.path().join("tokens.csv"), "test-token,admin,admin,system:masters\n").unwrap();
        let kubeconfig = format!(
            "{{ apiVersion: v1, kind: Config, current-context: test,
               contexts: [{{ name: test, context: {{ cluster: test, user: admin }} }}],
               users: [{{ name: admin, user: {{ token: test-token }} }}],
               clusters: [{{ name: test, cluster: {{
                 server: 'https://127.0.0.1:{port}', certificate-authority: certificates/apiserver.crt }} }}] }}"
        );
        std::fs::write(cluster.dir.path().join("kubeconfig"), format!("---\n{kubeconfig}")).unwrap();
        cluster.serve(
            "kube-apiserver",
            &format!(
                "--etcd-servers={client} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port}
                 --endpoint-reconciler-type=none --cert-dir=certificates --token-auth-file=tokens.csv
                 --authorization-mode=RBAC --service-cluster-ip-range=10.0.0.0/24 --service-account-issuer=test
                 --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key"
            ),
        );
        let mut ready = cluster.command("kubectl");
        ready.args(["get", "--raw=/readyz"]);
        cluster.servers[1].wait_for_port(port);
        cluster.servers[1].wait_until(|_| {
            std::thread::sleep(std::time::Duration::from_millis(400));
            ready.output().unwrap().status.success()
        });
        cluster
    }

    fn serve(&mut self, program: &str, flags: &str) {
        let log = self.dir.path().join(format!("{program}.log"));
        self.servers.push(Server::spawn(self.command(program).args(flags.split_whitespace()), &log));
    }

    /// `helm` or `kubectl`. They see none of the user's own clusters, plugins or caches.
    pub fn command(&self, program: &str) -> Command {
        let (mut command, dir) = (Command::new(self.programs.join(program)), self.dir.path());
        command.env_clear().env("HOME", dir).env("KUBECONFIG", dir.join("kubeconfig")).current_dir(dir);
        command
    }
}
