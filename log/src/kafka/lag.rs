//! Shows a stage's positions to lag tools, as a consumer group's offsets.
//!
//! They stay out of the stage's transactions, since librdkafka's call for that can hang far past its timeout. They
//! expire too, so the positions that count are in the state.

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};
use spoke_proto::{ErrorKind, Result};

use super::clients::Troubles;
use super::cluster::Cluster;
use super::errors;
use crate::{Partition, Positions};

/// How long a stage that ends waits for its last positions to be shown.
const FAREWELL: Duration = Duration::from_secs(1);

pub struct LagReporter {
    positions: Option<Sender<Positions>>,
    ended: Receiver<()>,
}

impl LagReporter {
    pub fn start(cluster: &Cluster, group: String) -> Result<Self> {
        let properties = [("group.id", &*group), ("enable.auto.commit", "false")];
        let consumer = cluster.client(&properties, Troubles::default())?;
        let ((positions, inbox), (running, ended)) = (mpsc::channel(), mpsc::channel::<()>());
        std::thread::spawn(move || {
            let _running = running;
            serve(consumer, &group, &inbox);
        });
        Ok(Self { positions: Some(positions), ended })
    }

    pub fn show(&self, positions: Positions) {
        // The thread ends only after this does.
        let _ = self.positions.as_ref().map(|sender| sender.send(positions));
    }
}

impl Drop for LagReporter {
    fn drop(&mut self) {
        self.positions = None;
        let _ = self.ended.recv_timeout(FAREWELL);
    }
}

fn serve(consumer: BaseConsumer<Troubles>, group: &str, inbox: &Receiver<Positions>) {
    let mut has_complained = false;
    for mut positions in inbox {
        positions.extend(inbox.try_iter().flatten());
        let committed = offsets(&positions).and_then(|offsets| consumer.commit(&offsets, CommitMode::Sync));
        while consumer.poll(Duration::ZERO).is_some() {}
        let Err(error) = committed else { continue };
        let error = errors::from_kafka(&format!("lag tools will not see the group {group}"), &error);
        if !error.is(ErrorKind::Transient) && !std::mem::replace(&mut has_complained, true) {
            tracing::warn!("{error}");
        }
    }
}

pub fn offsets<'a>(positions: impl IntoIterator<Item = (&'a Partition, &'a i64)>) -> KafkaResult<TopicPartitionList> {
    let mut offsets = TopicPartitionList::new();
    for (partition, at) in positions {
        offsets.add_partition_offset(&partition.topic, partition.index, Offset::Offset(*at))?;
    }
    Ok(offsets)
}
