//! Events, each sent once.
//!
//! The ledger keeps a sent event from going again. When it cannot know, after a lost reply or a lost ledger, the
//! event goes again under the same id, which is made only from the account, the event's name, the stream's name and
//! the row's key. HubSpot keeps the first.

use spoke_hubspot::write::{EventInput, Subject};
use spoke_proto::{Result, time};
use uuid::Uuid;

use super::{Queued, Sender, intents};
use crate::sync::destination::Events;
use crate::sync::ledger::{Outcome, Queue};
use crate::sync::mapping::Wanted;
use crate::sync::preview::describe;
use crate::sync::problem::Problem;
use crate::sync::settings::OnMissing;
use crate::sync::value::Format;

impl Sender<'_> {
    pub(super) fn send_events(&mut self, events: &Events, queue: Queue, rows: Vec<Queued>) -> Result<()> {
        let (hub, mapping) = (self.hub, &self.to.mapping);
        let mut ready = Vec::new();
        for row in rows {
            match mapping.wanted(&row.entry.cells).and_then(|wanted| Ok((wanted, occurred_ms(events, &row)?))) {
                _ if row.entry.done => self.finish_event(queue, row, Ok(Outcome::Unchanged))?,
                Ok((wanted, occurred_ms)) => ready.push((row, wanted, occurred_ms)),
                Err(problem) => self.finish_event(queue, row, Err(problem))?,
            }
        }
        // HubSpot says nothing about an event that matches no record, or creates the contact, so look first.
        let address = |wanted: &Wanted| {
            let mut keys = mapping.keys.iter().zip(&wanted.keys).filter(|_| events.on_missing == OnMissing::Create);
            keys.find(|(key, value)| key.format == Format::Email && !value.is_empty()).map(|(_, email)| email.clone())
        };
        let is_sought = |wanted: &Wanted| mapping.keys.len() > 1 || address(wanted).is_none();
        let sought: Vec<&[String]> =
            ready.iter().filter(|(_, it, _)| is_sought(it)).map(|(_, it, _)| &*it.keys).collect();
        let mut matches = self.key_lookup().by_keys(&mapping.keys, &sought)?.into_iter();
        let (mut rows, mut inputs) = (Vec::new(), Vec::new());
        for (row, wanted, occurred_ms) in ready {
            let matched = is_sought(&wanted).then(|| matches.next()).flatten().unwrap_or(Ok(None));
            let subject = matched.and_then(|found| {
                let subject = found.map(|record| Subject::Record(record.id)).or(address(&wanted).map(Subject::Email));
                subject.ok_or_else(|| self.no_match(&wanted.keys, &row.entry.cells))
            });
            match subject {
                Ok(subject) => {
                    let id = Uuid::new_v5(&Uuid::NAMESPACE_URL, format!("{}{}", events.series, row.key).as_bytes());
                    let set = mapping.values(&wanted).filter(|(_, value)| !value.is_empty());
                    let properties = set.map(|(field, value)| (field.property.clone(), value.clone())).collect();
                    inputs.push(EventInput { id: id.to_string(), subject, occurred_ms, properties });
                    rows.push(row);
                }
                Err(problem) => self.finish_event(queue, row, Err(problem))?,
            }
        }
        let channel = &events.channel;
        let send = || hub.write(&inputs, channel.batch(), |inputs| hub.api.send_events(channel, inputs));
        let verdicts = self.ledger.sending(&intents([]), send)?;
        for ((row, input), verdict) in rows.into_iter().zip(inputs).zip(verdicts) {
            self.note(&row.key, || {
                describe(&format!("send the event of {}", time::iso(input.occurred_ms)), &input.properties)
            });
            let end = self.judge(verdict, &row.entry.cells)?.map(|()| Outcome::Created);
            self.finish_event(queue, row, end)?;
        }
        Ok(())
    }

    fn finish_event(&mut self, queue: Queue, row: Queued, end: Result<Outcome, Problem>) -> Result<()> {
        let Queued { key, mut entry, .. } = row;
        if end.is_ok() {
            (entry.done, entry.cells) = (true, Vec::new());
        }
        // Nobody can mend a row that has left, so it is not listed.
        let end = if entry.left { end.or(Ok(Outcome::Unchanged)) } else { end };
        self.ledger.finish(queue, &key, entry, end)
    }
}

fn occurred_ms(events: &Events, row: &Queued) -> Result<i64, Problem> {
    let Some(field) = &events.occurred_at else { return Ok(row.entry.stamp) };
    let cells = &row.entry.cells;
    let text = field.convert(field.cell(cells), None)?;
    time::parse_time(&text).ok_or_else(|| field.blame(Problem::new("invalid_time", "the event has no time"), cells))
}
