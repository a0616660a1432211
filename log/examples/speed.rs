//! Times the log by itself: `cargo run --release -p spoke-log --example speed -- [BROKERS]`.
//! Without brokers it times the embedded log. On Kafka it leaves its topics behind, so use a test broker.

use std::sync::Arc;
use std::time::{Duration, Instant};

use spoke_log::embedded::EmbeddedLog;
use spoke_log::kafka::{KafkaLog, KafkaSettings};
use spoke_log::{Commit, Log, Record, read};
use spoke_proto::{Result, Schema, Topics};

const RECORDS: u32 = 200_000;
const BATCH: u32 = 2000;

fn timed<T>(what: &str, count: u32, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    let outcome = work()?;
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or_default().trim();
    println!("{what:48} {:>10.1?}   peak memory {peak}", began.elapsed() / count);
    Ok(outcome)
}

fn main() -> Result<()> {
    let (brokers, dir) = (std::env::args().nth(1), tempfile::tempdir().expect("a temporary folder"));
    let topics = Topics::new(spoke_test_services::unique_name("speed"));
    let open = |cache: &str| -> Result<Arc<dyn Log>> {
        Ok(match &brokers {
            Some(brokers) => {
                Arc::new(KafkaLog::connect(&KafkaSettings::new(brokers), &topics, dir.path().join(cache))?)
            }
            None => Arc::new(EmbeddedLog::open(dir.path())?),
        })
    };
    let (log, spec) = (open("warm")?, topics.public(&Schema::object("contacts", [])));
    log.ensure_topics(std::slice::from_ref(&spec))?;
    let topic = [spec.name];
    let batch = |from: u32, count: u32| {
        let mut commit = Commit::default();
        for key in (from..from + count).map(|n| n.to_string()) {
            let value = uuid::Uuid::new_v4().to_string().repeat(28);
            commit.put(key.clone(), value.as_bytes()[..20].to_vec());
            commit.records.push(Record::new(&*topic[0], key, Some(value.into_bytes())));
        }
        commit
    };

    let mut stage = timed("open a new stage", 1, || log.open_stage("worker"))?;
    timed("commit a 1 KB record and a 20 B state entry", RECORDS, || {
        (0..RECORDS / BATCH).try_for_each(|n| stage.commit(batch(n * BATCH, BATCH)))
    })?;
    timed("read a record", RECORDS, || read::to_end(&*log, &topic, |_| Ok(())))?;
    let mut consumer = log.consume(&read::ends(&*log, &topic)?)?;
    timed("commit one record and receive it", 50, || {
        (0..50)
            .try_for_each(|n| stage.commit(batch(n, 1)).and_then(|()| consumer.poll(Duration::from_secs(60)).map(drop)))
    })?;
    drop(stage);
    timed("restart with a warm cache", 1, || open("warm")?.open_stage("worker"))?;
    timed("restore a state entry with no cache", RECORDS, || open("cold")?.open_stage("worker"))?;
    let starts = read::starts(&*log, &topic)?;
    let _open = timed("open a stage and a consumer that is far behind", 10, || {
        let pair = |n| Ok((log.open_stage(&format!("idle{n}"))?, log.consume(&starts)?));
        (0..10).map(pair).collect::<Result<Vec<_>>>()
    })?;
    Ok(())
}
