//! The day's API calls, shared between processes and kept across restarts.
//!
//! They have a topic of their own because every record of the day counts, while only the latest heartbeats do.

use std::collections::BTreeMap;
use std::convert::identity;
use std::sync::Arc;
use std::time::Duration;

use spoke_hubspot::Client;
use spoke_log::{Consumer, Log, Record};
use spoke_proto::status::BudgetStatus;
use spoke_proto::{Result, Topics, stored};

use super::instance;
use super::roster::{note, read_last};

/// Each process's calls, by instance.
pub type Ledger = BTreeMap<String, BudgetStatus>;

fn open(log: &dyn Log, topic: &str) -> Result<(Ledger, Option<Box<dyn Consumer>>)> {
    let mut ledger = Ledger::new();
    let consumer = read_last(log, topic, i64::MAX, |message| note(&mut ledger, &message, identity))?;
    Ok((ledger, consumer))
}

/// The latest day's calls by all processes together, in `spent`.
pub fn total(log: &dyn Log, topics: &Topics) -> Result<Option<BudgetStatus>> {
    let (ledger, _) = open(log, &topics.spending().name)?;
    let Some(latest) = ledger.values().max_by_key(|budget| (&budget.day, budget.spent_elsewhere)) else {
        return Ok(None);
    };
    let mut total = BudgetStatus { spent: BTreeMap::new(), spent_elsewhere: 0, ..latest.clone() };
    for (purpose, calls) in ledger.values().filter(|budget| budget.day == latest.day).flat_map(|budget| &budget.spent) {
        *total.spent.entry(purpose.clone()).or_default() += calls;
    }
    Ok(Some(total))
}

/// Tells a client what the others have spent, and them what it has.
pub struct Spending {
    log: Arc<dyn Log>,
    topic: String,
    client: Client,
    consumer: Option<Box<dyn Consumer>>,
    ledger: Ledger,
    published: BTreeMap<String, u64>,
}

impl Spending {
    /// Call it before the client's first call.
    pub fn join(log: &Arc<dyn Log>, topics: &Topics, client: &Client) -> Result<Self> {
        let topic = topics.spending().name;
        let (ledger, consumer) = open(log.as_ref(), &topic)?;
        let spending =
            Self { log: log.clone(), topic, client: client.clone(), consumer, ledger, published: BTreeMap::new() };
        spending.tell_client();
        Ok(spending)
    }

    fn tell_client(&self) {
        for (other, budget) in self.ledger.iter().filter(|(other, _)| *other != instance()) {
            self.client.hear(other, budget);
        }
    }

    pub fn exchange(&mut self) -> Result<()> {
        let polled = self.consumer.as_mut().map(|consumer| consumer.poll(Duration::ZERO));
        let Some(Ok(messages)) = polled else {
            // The topic may be a new one, which has yet to hear of our calls.
            (self.ledger, self.consumer) = open(self.log.as_ref(), &self.topic)?;
            self.published.clear();
            self.tell_client();
            return Ok(());
        };
        messages.iter().for_each(|message| note(&mut self.ledger, message, identity));
        if messages.iter().any(|message| message.key != instance().as_bytes()) {
            self.tell_client();
        }
        let own = BudgetStatus { calls: BTreeMap::new(), ..self.client.budget() };
        if own.day.is_empty() || own.spent == self.published {
            return Ok(());
        }
        let past = self.ledger.extract_if(.., |_, budget| budget.day < own.day);
        let mut records: Vec<_> = past.map(|(other, _)| Record::new(self.topic.as_str(), other, None)).collect();
        records.push(Record::new(self.topic.as_str(), instance(), Some(stored::to_json(&own))));
        self.log.append(&records)?;
        self.published = own.spent;
        Ok(())
    }
}
