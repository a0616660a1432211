//! The Helm chart, against a real API server. That has no nodes, so the test starts what the pods would.

use std::fs;
use std::process::Command;

use serde_json::{Value as Json, json};
use spoke_simulator::{Config, Simulator};
use spoke_test_services::kubernetes::Kubernetes;
use spoke_test_services::{free_port, output};
use spoke_tests::{Backend, Pipeline, Process, equal, repository, spoke_binary, wait_for};

const STAGES: [&str; 3] = ["reader", "processor", "writer"];

struct Chart<'a> {
    kubernetes: Kubernetes,
    pipeline: &'a Pipeline,
}

impl Chart<'_> {
    fn file(&self, name: &str, text: impl ToString) -> String {
        fs::write(self.pipeline.path(name), text.to_string()).unwrap();
        self.pipeline.path(name).display().to_string()
    }

    fn helm(&self, words: &[&str], values: &Json) -> Command {
        let mut helm = self.kubernetes.command("helm");
        helm.args(words)
            .arg(repository().join("deploy/helm/spoke"))
            .args(["--values", &self.file("values.json", values)]);
        helm
    }

    fn kubectl(&self, words: &str) -> String {
        output(self.kubernetes.command("kubectl").args(words.split(' ')))
    }

    /// The objects as the server would store them. A pod below the `restricted` standard is a warning, and so fails.
    fn apply(&self, values: &Json) -> Vec<Json> {
        output(&mut self.helm(&["lint", "--strict", "--kube-version=1.30.0"], values));
        let rendered =
            self.file("rendered.yaml", output(&mut self.helm(&["template", "crm", "--kube-version=1.30.0"], values)));
        let flags = "--namespace=crm --dry-run=server --validate=strict --warnings-as-errors --output=json";
        let mut list: Json = serde_json::from_str(&self.kubectl(&format!("apply {flags} -f {rendered}"))).unwrap();
        serde_json::from_value(list["items"].take()).unwrap()
    }

    fn refusal(&self, values: &Json) -> String {
        let done = self.helm(&["template", "crm", "--kube-version=1.30.0"], values).output().unwrap();
        assert!(!done.status.success());
        String::from_utf8(done.stderr).unwrap()
    }

    /// Stand-ins for the Prometheus Operator's kinds, which accept any content.
    fn define_monitoring_kinds(&self) {
        for kind in ["ServiceMonitor", "PrometheusRule"] {
            let (group, plural) = ("monitoring.coreos.com", format!("{}s", kind.to_lowercase()));
            let schema =
                json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
            let definition = json!({
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": { "name": format!("{plural}.{group}") },
                "spec": { "group": group, "scope": "Namespaced", "names": { "kind": kind, "plural": plural },
                          "versions": [{ "name": "v1", "served": true, "storage": true, "schema": schema }] },
            });
            self.kubectl(&format!("create -f {}", self.file("definition.json", definition)));
        }
        self.kubectl("wait --for=condition=Established --timeout=120s customresourcedefinitions --all");
    }
}

fn find<'a>(objects: &'a [Json], kind: &str, name: &str) -> &'a Json {
    let found = objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
    found.unwrap_or_else(|| panic!("the chart has no {kind} {name}"))
}

fn pod<'a>(objects: &'a [Json], stage: &str) -> &'a Json {
    &find(objects, "Deployment", &format!("crm-spoke-{stage}"))["spec"]["template"]
}

fn each(list: &Json) -> impl Iterator<Item = &Json> {
    list.as_array().unwrap().iter()
}

/// Starts the container's process with its arguments and variables alone, its volumes being folders under `root`.
fn start_pod(objects: &[Json], stage: &str, pipeline: &Pipeline, token: &str) -> Process {
    let (spec, root) = (&pod(objects, stage)["spec"], pipeline.path(stage));
    let container = &spec["containers"][0];
    let text = |value: &Json| value.as_str().unwrap().to_owned();
    let mounts = Vec::from_iter(each(&container["volumeMounts"]).map(|mount| text(&mount["mountPath"])));
    for (mount, volume) in each(&container["volumeMounts"]).zip(each(&spec["volumes"])) {
        assert_eq!(mount["name"], volume["name"]);
        let folder = root.join(&text(&mount["mountPath"])[1..]);
        fs::create_dir_all(&folder).unwrap();
        if let Some(name) = volume["configMap"]["name"].as_str() {
            for (file, content) in find(objects, "ConfigMap", name)["data"].as_object().unwrap() {
                fs::write(folder.join(file), text(content)).unwrap();
            }
        }
    }
    let mut command = Command::new(spoke_binary());
    command.args(each(&container["args"]).map(text)).env_clear().current_dir(&root);
    for variable in each(&container["env"]) {
        let value = match variable["value"].as_str() {
            Some(path) if mounts.iter().any(|mount| path.starts_with(mount)) => format!("{}{path}", root.display()),
            Some(value) => value.to_owned(),
            None => {
                assert_eq!(variable["valueFrom"]["secretKeyRef"], json!({ "name": "spoke", "key": "hubspot-token" }));
                token.to_owned()
            }
        };
        command.env(text(&variable["name"]), value);
    }
    Process::spawn(&mut command)
}

#[test]
fn the_chart_is_accepted_and_its_pods_fill_a_table() {
    let simulator = Simulator::start(Config::instant().records("contacts", 200));
    let pipeline = Pipeline::new(&simulator, Backend::kafka(), "");
    let target = format!("[targets.local]\nurl = \"sqlite:{}\"\n", pipeline.path("crm.db").display());
    pipeline.configure(&format!("[reader]\nobjects = [\"contacts\"]\n{target}"));
    let chart = Chart { kubernetes: Kubernetes::start(), pipeline: &pipeline };
    chart.kubectl("create namespace crm");
    chart.kubectl("label namespace crm pod-security.kubernetes.io/warn=restricted");
    chart.define_monitoring_kinds();

    let defaults = chart.apply(&json!({}));
    assert!(chart.refusal(&json!({ "reader": { "replicas": 2 } })).contains("replicas"));
    assert!(chart.refusal(&json!({ "settings": "[hubspot]" })).contains("no [kafka] section"));

    let on = json!({ "enabled": true });
    let objects = chart.apply(&json!({
        "settings": fs::read_to_string(pipeline.path("spoke.toml")).unwrap(),
        "listenAddress": "127.0.0.1",
        "secretFiles": { "kafka": "kafka-ca" },
        "tolerations": [{ "key": "data", "operator": "Exists" }],
        "reader": { "port": free_port(), "cacheVolume": on },
        "processor": { "port": free_port(), "cacheVolume": on },
        "writer": { "port": free_port(), "replicas": 3 },
        "serviceMonitor": on, "alertRules": on, "dashboard": on,
    }));
    assert_eq!(find(&objects, "Deployment", "crm-spoke-writer")["spec"]["replicas"], 3);
    assert_eq!(find(&objects, "PrometheusRule", "crm-spoke-alerts")["spec"]["groups"][0]["name"], "spoke");

    let mut processes = STAGES.map(|stage| start_pod(&objects, stage, &pipeline, &simulator.token()));
    for (stage, process) in STAGES.iter().zip(&mut processes) {
        let checksum = |objects| &pod(objects, stage)["metadata"]["annotations"]["checksum/settings"];
        assert_ne!(checksum(&defaults), checksum(&objects), "new settings must restart the {stage}");
        let container = &pod(&objects, stage)["spec"]["containers"][0];
        let probes =
            ["startupProbe", "readinessProbe", "livenessProbe"].map(|probe| &container[probe]["httpGet"]["path"]);
        let scrape = &find(&objects, "ServiceMonitor", "crm-spoke-metrics")["spec"]["endpoints"][0]["path"];
        for path in probes.into_iter().chain([scrape]) {
            let url = format!("http://127.0.0.1:{}{}", container["ports"][0]["containerPort"], path.as_str().unwrap());
            wait_for(&url, || {
                assert_eq!(process.exited(), None);
                let status = reqwest::blocking::get(&url).map(|reply| reply.status().as_u16());
                equal(status.ok(), Some(200))
            });
        }
    }
    pipeline.wait_for_rows("select count(*) from contacts", &[200]);
    for (stage, process) in STAGES.iter().zip(processes) {
        process.stop().exits(0);
        // The settings' folder is read-only in a pod.
        assert_eq!(fs::read_dir(pipeline.path(stage).join("etc/spoke")).unwrap().count(), 1);
    }
}
