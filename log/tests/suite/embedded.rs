//! What is particular to the embedded log: its cleaner and its files.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use spoke_log::embedded::EmbeddedLog;
use spoke_log::{Commit, Log, Record, read};
use spoke_proto::time::DAY_MS;
use spoke_proto::{ErrorKind, Topics};

use crate::both::{Fixture, puts, record, things};

pub fn fixture() -> Fixture {
    with_calendar().0
}

/// The function moves the log's clock on by days, and lets the cleaner run.
fn with_calendar() -> (Fixture, impl Fn(i64)) {
    let dir = tempfile::tempdir().unwrap();
    let now = Arc::new(AtomicI64::new(DAY_MS));
    let clock = now.clone();
    let log = EmbeddedLog::open_with_clock(dir.path(), Arc::new(move || clock.load(Ordering::Relaxed))).unwrap();
    let fixture = Fixture { log: Arc::new(log.clone()), topics: Topics::new("test"), dir };
    (fixture, move |days| {
        now.fetch_add(days * DAY_MS, Ordering::Relaxed);
        log.append(&[]).unwrap();
    })
}

fn contents(dir: &Path) -> Vec<u8> {
    let read = |name| std::fs::read(dir.join(name)).unwrap();
    [read("log.db"), read("log.db-wal")].concat()
}

#[test]
fn compaction_keeps_a_week_of_changes_and_two_of_tombstones() {
    let (fixture, wait_days) = with_calendar();
    let topic = fixture.things();
    let gone = Record::new(&*topic, "b", None);
    fixture.log.append(&[record(&topic, "a", "1"), record(&topic, "b", "1"), record(&topic, "a", "2"), gone]).unwrap();
    let offsets = || Vec::from_iter(fixture.messages(&topic).iter().map(|message| message.offset));
    wait_days(6);
    assert_eq!(offsets(), [0, 1, 2, 3]);
    wait_days(1);
    assert_eq!(offsets(), [2, 3]);
    wait_days(7);
    assert_eq!(offsets(), [2]);
}

#[test]
fn a_consumer_left_behind_by_expiry_is_told() {
    let (fixture, wait_days) = with_calendar();
    let spec = fixture.topics.public(&things(&[]).append_only());
    fixture.log.ensure_topics(std::slice::from_ref(&spec)).unwrap();
    let mut behind = fixture.log.consume(&read::starts(&*fixture.log, &[&spec.name]).unwrap()).unwrap();
    for key in ["old", "young"] {
        fixture.log.append(&[record(&spec.name, key, "")]).unwrap();
        wait_days(20);
    }
    assert!(fixture.messages(&spec.name).iter().map(|message| &message.key).eq([b"young"]));
    assert_eq!(behind.poll(Duration::ZERO).unwrap_err().kind, ErrorKind::OutOfRange);
}

#[test]
fn the_size_levels_off_and_erased_values_leave_the_files() {
    let (fixture, wait_days) = with_calendar();
    let (topic, raw) = (fixture.things(), fixture.topics.raw().name);
    fixture.log.ensure_topics(&[fixture.topics.raw()]).unwrap();
    let mut stage = fixture.log.open_stage("processor").unwrap();
    let mut sizes = Vec::new();
    for round in 0..12 {
        let mut commit = Commit::default();
        for n in (0..1500usize).filter(|n| (n + round) % 4 != 0) {
            let mark = if n % 3 == 0 { "ERASE-ME" } else { "ordinary" };
            let value = mark.repeat(1 + (n * 31 + round * 17) % 97);
            commit.records.push(record(&topic, &n.to_string(), &value));
            commit.put(n.to_string(), value.into_bytes());
        }
        fixture.log.append(&[record(&raw, "", &"ERASE-ME".repeat(50_000))]).unwrap();
        commit.positions = read::ends(&*fixture.log, &[&raw]).unwrap();
        stage.commit(commit).unwrap();
        assert_eq!(fixture.messages(&raw), []);
        wait_days(4);
        sizes.push(contents(fixture.dir.path()).len());
    }
    assert!(sizes[11] < sizes[5] * 12 / 10, "{sizes:?}");

    let mut commit = Commit::default();
    for key in (0..1500).step_by(3).map(|n| n.to_string()) {
        commit.records.push(Record::new(&*topic, key.clone(), None));
        commit.delete(key);
    }
    stage.commit(commit).unwrap();
    wait_days(7);
    let text = String::from_utf8_lossy(&contents(fixture.dir.path())).into_owned();
    assert!(text.contains("ordinary"));
    assert_eq!(text.matches("ERASE-ME").count(), 0);
}

/// Older releases of SQLite, such as 3.40, leave copies that `secure_delete` misses. The bundled one must not.
#[test]
fn values_that_moved_between_pages_leave_no_stray_copy() {
    let (fixture, wait_days) = with_calendar();
    let mut stage = fixture.log.open_stage("processor").unwrap();
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..200 {
        let mut commit = Commit::default();
        for key in Vec::from_iter((0..100).map(|_| random.random_range(0..3000))) {
            let mark = if key % 2 == 0 { "ERASE-ME" } else { "ordinary" };
            commit.put(key.to_string(), mark.repeat(random.random_range(10..250)).into_bytes());
        }
        stage.commit(commit).unwrap();
    }
    let mut commit = Commit::default();
    (0..3000).step_by(2).for_each(|key| commit.delete(key.to_string()));
    stage.commit(commit).unwrap();
    wait_days(1);
    assert_eq!(String::from_utf8_lossy(&contents(fixture.dir.path())).matches("ERASE-ME").count(), 0);
}

#[test]
fn another_process_wakes_consumers_and_fences() {
    let fixture = fixture();
    let topic = fixture.things();
    let mut stage = fixture.log.open_stage("reader").unwrap();
    let mut consumer = fixture.log.consume(&read::starts(&*fixture.log, &[&topic]).unwrap()).unwrap();
    assert_eq!(consumer.poll(Duration::ZERO).unwrap(), []);
    let waiting = std::thread::spawn(move || consumer.poll(Duration::from_secs(120)).unwrap());
    // A second handle shares nothing with the first but the files.
    let mut newer = EmbeddedLog::open(fixture.dir.path()).unwrap().open_stage("reader").unwrap();
    newer.commit(Commit { records: vec![record(&topic, "k", "v")], ..Commit::default() }).unwrap();
    assert_eq!(waiting.join().unwrap().len(), 1);
    assert_eq!(stage.commit(puts(&[("a", "1")])).unwrap_err().kind, ErrorKind::Fenced);
}

#[test]
fn files_are_private_and_a_newer_or_damaged_one_is_refused() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("état du log");
    let log = EmbeddedLog::open(&dir).unwrap();
    for path in std::fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path()).chain([dir.clone()]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    }
    drop(log);
    rusqlite::Connection::open(dir.join("log.db")).unwrap().execute_batch("pragma user_version = 99").unwrap();
    assert!(EmbeddedLog::open(&dir).err().unwrap().message.contains("has format 99"));
    std::fs::write(dir.join("log.db"), "not a database".repeat(100)).unwrap();
    assert!(EmbeddedLog::open(&dir).err().unwrap().message.contains("is damaged"));
}
