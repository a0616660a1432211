//! What listings and models have put on the raw topic, folded as the processor would fold it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use spoke_log::{StageContext, read};
use spoke_proto::raw::{Entry, Origin, RawMessage};
use spoke_proto::{Row, Schema};

pub type Texts = BTreeMap<String, String>;

#[derive(Default)]
pub struct Sent {
    /// By key, then column.
    pub rows: BTreeMap<String, Texts>,
    pub puts: Vec<(String, Origin)>,
    pub removes: Vec<String>,
    pub loads: usize,
    pub loaded: bool,
    pub layout: Option<Schema>,
    /// How many rows each commit removed, for those that removed any.
    pub removals_by_commit: Vec<usize>,
}

impl Sent {
    pub fn of(ctx: &StageContext, stream: &str) -> Self {
        let (mut sent, mut stale, mut counted) = (Self::default(), Vec::new(), 0);
        read::to_end(&*ctx.log, &[ctx.topics.raw().name], |message| {
            let mut entries = RawMessage::parse(message.value.as_deref().unwrap())?;
            entries.by_ref().for_each(|entry| sent.apply(stream, entry.unwrap(), &mut stale));
            if !entries.continues && sent.removes.len() > counted {
                sent.removals_by_commit.push(sent.removes.len() - std::mem::replace(&mut counted, sent.removes.len()));
            }
            Ok(())
        })
        .unwrap();
        sent
    }

    pub fn column(&self, name: &str) -> Vec<&str> {
        self.rows.values().map(|row| row.get(name).map_or("", String::as_str)).collect()
    }

    fn apply(&mut self, wanted: &str, entry: Entry, stale: &mut Vec<String>) {
        match entry {
            Entry::Layout(layout) if layout.stream == wanted => self.layout = Some(layout),
            Entry::Loading { stream } if stream == wanted => {
                self.loads += 1;
                *stale = self.rows.keys().cloned().collect();
            }
            Entry::Loaded { stream } if stream == wanted => {
                self.loaded = true;
                stale.drain(..).for_each(|key| _ = self.rows.remove(&key));
            }
            Entry::Put { stream, row, origin } if stream == wanted => {
                let layout = self.layout.as_ref().expect("a layout comes before rows");
                assert!(layout.fits(&row));
                let key = layout.key_of(&row);
                stale.retain(|old| *old != key);
                self.rows.insert(key.clone(), texts(layout, &row));
                self.puts.push((key, origin));
            }
            Entry::Remove { stream, key } if stream == wanted => {
                self.rows.remove(&key);
                self.removes.push(key);
            }
            _ => {}
        }
    }
}

pub fn texts(layout: &Schema, row: &Row) -> Texts {
    row.iter().map(|(at, value)| (layout.columns[at].name.clone(), value.to_string())).collect()
}

pub fn eventually(holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "the condition never held");
        std::thread::sleep(Duration::from_millis(20));
    }
}
