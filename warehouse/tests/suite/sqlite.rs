use rusqlite::Connection;
use spoke_proto::ErrorKind;
use tempfile::TempDir;

use crate::{only_reads_and_can_be_stopped, read};

fn database(sql: &str) -> (TempDir, String) {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("warehouse.db");
    Connection::open(&path).unwrap().execute_batch(sql).unwrap();
    (dir, format!("sqlite:{}", path.display()))
}

#[test]
fn types_come_from_declarations_or_else_from_values() {
    let (_dir, url) = database(
        "CREATE TABLE t (id INTEGER, mrr DECIMAL(9,2), paid BOOLEAN, since DATE, seen DATETIME, plan VARCHAR(9), raw BLOB);
         INSERT INTO t VALUES (1, 9.95, 1, '2026-01-05', '2026-01-05 09:00:00', 'pro', x'00ff'),
                              (2, 'n/a', 7, '', 1767603600, NULL, NULL)",
    );
    let result = read(&url, "SELECT *, id * 0.5 AS half, upper(plan) AS loud FROM t").unwrap();
    assert_eq!(
        result.columns,
        "id integer, mrr number, paid bool, since date, seen time, plan text, raw text, half number, loud text"
    );
    assert_eq!(
        result.rows,
        [
            r#"{"id":1,"mrr":9.95,"paid":true,"since":"2026-01-05","seen":"2026-01-05T09:00:00.000Z","plan":"pro","raw":"\\x00ff","half":0.5,"loud":"PRO"}"#,
            r#"{"_unparsed":{"mrr":"n/a","paid":"7","seen":"1767603600"},"id":2,"half":1}"#,
        ]
    );
}

#[test]
fn rows_go_on_past_the_sample() {
    let (_dir, url) = database("CREATE TABLE t (id)");
    let columns = Vec::from_iter((0..100).map(|at| format!("i AS c{at}"))).join(", ");
    let sql =
        format!("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 1100) SELECT {columns} FROM n");
    assert_eq!(read(&url, &sql).unwrap().rows.len(), 1100);
}

#[test]
fn it_only_reads() {
    let (dir, url) = database("CREATE TABLE accounts (id INTEGER); INSERT INTO accounts VALUES (1)");
    only_reads_and_can_be_stopped(
        &url,
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n",
    );
    assert_eq!(read(&format!("{url}.typo"), "SELECT 1").unwrap_err().kind, ErrorKind::Settings);
    assert_eq!(dir.path().read_dir().unwrap().count(), 1);
}
