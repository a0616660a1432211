//! A plain client that retries nothing.

use std::ops::Deref;

use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::HeaderMap;
use reqwest::redirect::Policy;
use serde_json::{Value, json};
use spoke_simulator::{Config, IdLayout, Simulator, Switches};

pub const CONTACTS: &str = "/crm/objects/2026-09/contacts";

pub struct Hub {
    simulator: Simulator,
    pub client: Client,
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// Null unless the body is JSON.
    pub json: Value,
}

impl Deref for Hub {
    type Target = Simulator;

    fn deref(&self) -> &Simulator {
        &self.simulator
    }
}

/// A frozen account whose contacts have the ids 1 to `count`.
pub fn contacts(count: usize) -> Config {
    Config::instant().frozen().ids(IdLayout::Dense).records("contacts", count)
}

impl Hub {
    pub fn new(config: Config) -> Self {
        // Plain HTTP needs no roots, and loading the system's takes longer than most of these tests.
        let client = Client::builder().no_proxy().tls_certs_only([]).redirect(Policy::none()).build().unwrap();
        Self { simulator: Simulator::start(config), client }
    }

    /// Turns on one switch, and the others off.
    pub fn switch(&self, name: &str) {
        let switches = Switches::from_names(|known| known == name);
        assert_ne!(switches, Switches::default(), "there is no switch {name}");
        self.set_switches(switches);
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, self.url() + path).bearer_auth(self.token())
    }

    pub fn get(&self, path: &str) -> Answer {
        send(self.request(Method::GET, path))
    }

    pub fn post(&self, path: &str, body: Value) -> Answer {
        send(self.request(Method::POST, path).json(&body))
    }

    pub fn batch(&self, object: &str, action: &str, inputs: Value) -> Answer {
        self.post(&format!("/crm/objects/2026-09/{object}/batch/{action}"), json!({ "inputs": inputs }))
    }

    /// Every result of a GET, following its paging links.
    pub fn all(&self, path: &str) -> Vec<Value> {
        let page = self.get(path);
        assert_eq!(page.status, 200, "{}", page.text);
        let next = page.json["paging"]["next"]["link"].as_str().map(|link| self.all(&link[self.url().len()..]));
        [page.results().to_vec(), next.unwrap_or_default()].concat()
    }
}

pub fn send(request: RequestBuilder) -> Answer {
    let response = request.send().unwrap();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    let text = response.text().unwrap();
    Answer { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text }
}

pub fn ids(results: &[Value]) -> Vec<u64> {
    results.iter().map(|result| result["id"].as_str().unwrap().parse().unwrap()).collect()
}

impl Answer {
    pub fn results(&self) -> &[Value] {
        self.json["results"].as_array().unwrap_or_else(|| panic!("no results in {}", self.text))
    }

    pub fn ids(&self) -> Vec<u64> {
        ids(self.results())
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }
}
