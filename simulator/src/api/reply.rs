//! A reply, before it is compressed and sent.

use serde_json::Value;

use crate::clock;
use crate::refusal::Refusal;

pub(crate) struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
    /// How many CRM records it took, for latency.
    pub records: usize,
}

impl Reply {
    pub fn empty(status: u16) -> Self {
        Self { status, headers: Vec::new(), body: String::new(), records: 0 }
    }

    /// A 200 with JSON that is already written.
    pub fn written(body: String, records: usize) -> Self {
        Self { body, records, ..Self::empty(200) }.header("content-type", "application/json;charset=utf-8")
    }

    pub fn json(body: &Value) -> Self {
        Self::written(body.to_string(), 0)
    }

    /// HubSpot's envelope for batches, around `results` as JSON joined with commas. Any error makes it a 207.
    pub fn batch(results: &str, records: usize, errors: Vec<Refusal>, now: i64) -> Self {
        let (count, time) = (errors.len(), clock::iso(now));
        let errors = match count {
            0 => String::new(),
            _ => format!(
                r#""numErrors":{count},"errors":{},"#,
                errors.into_iter().map(|error| error.body).collect::<Value>()
            ),
        };
        let times = format!(r#""startedAt":"{time}","completedAt":"{time}"}}"#);
        let body = [r#"{"status":"COMPLETE","results":["#, results, "],", &errors, &times].concat();
        Self::written(body, records).status(if count == 0 { 200 } else { 207 })
    }

    /// A batch in which each input gave a JSON result or an error.
    pub fn outcomes<T: ToString>(outcomes: Vec<Result<T, Refusal>>, now: i64) -> Self {
        let (mut results, mut errors) = (Vec::new(), Vec::new());
        for outcome in outcomes {
            match outcome {
                Ok(result) => results.push(result.to_string()),
                Err(error) => errors.push(error),
            }
        }
        Self::batch(&results.join(","), 0, errors, now)
    }

    pub fn refusal(Refusal { status, mut body }: Refusal, correlation: &str) -> Self {
        if body.is_null() {
            let body = format!(
                "<html><head><title>Error {status}</title></head><body><h2>HTTP ERROR {status}</h2></body></html>"
            );
            let page = Self { body, ..Self::empty(status) }.header("content-type", "text/html;charset=iso-8859-1");
            return if status == 404 { page.header("x-hubspot-notfound", true) } else { page };
        }
        body["correlationId"] = correlation.into();
        Self::json(&body).status(status)
    }

    pub fn status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    /// Turns a 200 into a 201, and leaves a 207.
    pub fn created(self) -> Self {
        if self.status == 200 { self.status(201) } else { self }
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}
