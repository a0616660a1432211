use std::path::PathBuf;

use spoke_proto::settings::Secret;
use spoke_proto::{ErrorKind, Reason};
use spoke_test_services::delta::{self, BUCKET, DELTA};
use spoke_writer::TargetSettings;
use tempfile::TempDir;

use super::pipeline::Pipeline;
use super::{Warehouse, model};

struct Folder(TempDir);

impl Folder {
    fn path(&self) -> PathBuf {
        self.0.path().join("lake")
    }

    fn python(&self, code: &str) -> String {
        delta::python(self.path().to_str().unwrap(), code).trim().to_owned()
    }

    fn model(&self, table: &str) -> spoke_proto::Result<super::Read> {
        model(&TargetSettings::new(&format!("delta+file:{}", self.path().join(table).display())), "")
    }
}

impl Warehouse for Folder {
    fn around(test: impl FnOnce()) {
        DELTA.enter(test);
    }

    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// A file in the folder's place, as a mount that has gone would be no folder either.
    fn interrupt(&mut self, meanwhile: impl FnOnce()) {
        let away = self.0.path().join("away");
        std::fs::rename(self.path(), &away).unwrap();
        std::fs::write(self.path(), "").unwrap();
        meanwhile();
        std::fs::remove_file(self.path()).unwrap();
        std::fs::rename(away, self.path()).unwrap();
    }

    fn settings(&self) -> TargetSettings {
        Self::settings_for(&format!("delta+file:{}", self.path().display()))
    }

    fn settings_for(url: &str) -> TargetSettings {
        super::eager(url)
    }

    fn sql(&self, sql: &str) -> String {
        delta::query(self.path().to_str().unwrap(), sql)
    }
}

conformance!(Folder);

mod s3 {
    use spoke_test_services::sealed::SERVICE;
    use spoke_test_services::{Proxy, unique_name};

    use super::*;

    struct S3 {
        root: String,
        proxy: Proxy,
    }

    impl Warehouse for S3 {
        fn around(test: impl FnOnce()) {
            DELTA.enter(test);
        }

        fn new() -> Self {
            Self { root: format!("s3://{BUCKET}/{}", unique_name("test")), proxy: Proxy::to(SERVICE) }
        }

        fn interrupt(&mut self, meanwhile: impl FnOnce()) {
            self.proxy.cut();
            meanwhile();
            self.proxy.mend();
        }

        fn settings(&self) -> TargetSettings {
            let mut settings = Self::settings_for(&format!("delta+{}", self.root));
            settings.connection.options.insert("endpoint".into(), format!("http://{}", self.proxy.address()));
            settings
        }

        fn settings_for(url: &str) -> TargetSettings {
            let (mut settings, endpoint) = (crate::tables::eager(url), format!("http://{SERVICE}"));
            let options = [("endpoint", &*endpoint), ("allow_http", "true"), ("access_key_id", "dummy")];
            settings.connection.options = options.map(|(key, value)| (key.into(), value.into())).into();
            settings.connection.password = Some(Secret::new("hunter2"));
            settings
        }

        fn sql(&self, sql: &str) -> String {
            delta::query(&self.root, sql)
        }
    }

    // Only the store differs from a folder, and moto is slow.
    conformance!(S3, rows: follows_a_record_through_its_life, keeps_awkward_names_apart);
    conformance!(S3, recovery: survives_a_kill_around_each_commit, outlasts_a_restart, takes_its_tables_back_when_told);

    #[test]
    fn mistakes_in_the_settings_are_told_apart_from_outages() {
        DELTA.enter(|| {
            let with = |key: &str, value: &str| {
                let mut settings = S3::settings_for("delta+s3://lake/crm");
                settings.connection.options.insert(key.into(), value.into());
                settings
            };
            for settings in
                [S3::settings_for("delta+s3://missing/crm"), with("regoin", "x"), with("allow_http", "false")]
            {
                let error = Pipeline::new(settings).try_write().unwrap_err();
                assert!(error.is(ErrorKind::Settings) && !error.to_string().contains("hunter2"), "{error}");
            }
        });
    }
}

#[test]
fn a_trickle_is_compacted_and_an_erased_row_leaves_the_files() {
    DELTA.enter(|| {
        let lake = Folder::new();
        let mut pipeline = Pipeline::new(lake.settings());
        pipeline.put_deal(0, &[("dealname", "to-be-forgotten")]);
        for id in 1..=25 {
            pipeline.put_deals([id]);
            pipeline.write();
        }
        pipeline.erase_deal(0);
        pipeline.flag_deal(25, Reason::Archived);
        pipeline.write();
        let is_on_disk = |table: &str| {
            let mut files =
                lake.path().join(table).read_dir().unwrap().filter_map(|file| std::fs::read(file.unwrap().path()).ok());
            files.any(|bytes| String::from_utf8_lossy(&bytes).contains("to-be-forgotten"))
        };
        for table in ["deals", "deals_all"] {
            assert!(lake.python(&format!("rows = [[len(table('{table}').file_uris())]]")).parse::<u32>().unwrap() < 12);
            assert!(is_on_disk(table), "readers of an older version still need it");
            lake.python(&format!(
                "table('{table}').alter.set_table_properties(\
                 {{f'delta.{{kind}}RetentionDuration': 'interval 0 hours' for kind in ['log', 'deletedFile']}})"
            ));
        }
        pipeline.write();
        for table in ["deals", "deals_all"] {
            assert!(!is_on_disk(table));
            assert!(!lake.path().join(table).join(format!("_delta_log/{:020}.json", 0)).exists());
        }
        // Both now start from Spoke's checkpoint.
        assert_eq!(
            (lake.number("SELECT sum(amount) FROM deals"), lake.number("SELECT count(*) FROM deals_all")),
            (300.0, 25.0)
        );
    });
}

#[test]
fn a_large_batch_is_split_into_files_and_a_change_rewrites_only_its_own() {
    DELTA.enter(|| {
        let lake = Folder::new();
        let mut pipeline = Pipeline::new(lake.settings());
        for id in 0..2200 {
            let noise =
                (0..280).map(|at| format!("{:016x}", xxhash_rust::xxh3::xxh3_64_with_seed(b"", id * 1000 + at)));
            pipeline.put_deal(id, &[("dealname", &String::from_iter(noise)), ("amount", "1")]);
        }
        pipeline.write();
        let files = || lake.python("rows = [[uri] for uri in table('deals').file_uris()]");
        let before = files();
        pipeline.erase_deal(2199);
        pipeline.write();
        let after = files();
        let kept = before.lines().filter(|file| after.contains(file)).count();
        assert!(kept > 0 && kept + 1 == before.lines().count(), "{before} became {after}");
        assert_eq!(lake.number("SELECT sum(amount) FROM deals"), 2199.0);
    });
}

#[test]
fn goes_on_after_another_engine_has_optimized_its_tables() {
    DELTA.enter(|| {
        let lake = Folder::new();
        let mut pipeline = Pipeline::new(lake.settings());
        for id in 1..=3 {
            pipeline.put_deal(id, &[("amount", "1"), ("closedate", "2026-01-01")]);
            pipeline.write();
        }
        lake.python(
            "for name in ['deals', 'deals_all']: \
             t = table(name); t.optimize.compact(); t.create_checkpoint(); t.vacuum(0, False, False)",
        );
        pipeline.put_deals([2]);
        pipeline.erase_deal(3);
        assert_eq!(pipeline.write().written, 2);
        assert_eq!(lake.values("SELECT _id FROM deals ORDER BY _id"), ["1", "2"]);

        lake.python("table('deals_all').alter.add_constraint({'small': '_version > 0'})");
        pipeline.put_deals([4]);
        assert!(pipeline.try_write().unwrap_err().to_string().contains("which Spoke cannot write"));
    });
}

#[test]
fn a_folder_of_other_files_is_left_alone() {
    DELTA.enter(|| {
        let lake = Folder::new();
        std::fs::create_dir_all(lake.path().join("deals/year=2026")).unwrap();
        assert!(
            Pipeline::new(lake.settings()).try_write().unwrap_err().to_string().contains("Spoke did not create it")
        );
    });
}

/// Each has the whole log, so they collide on every commit.
#[test]
fn two_writers_at_once_never_bring_a_row_back() {
    DELTA.enter(|| {
        let lake = Folder::new();
        let mut pipeline = Pipeline::new(lake.settings());
        for round in 1..=8 {
            pipeline.put_deals([round, 100 + round]);
            pipeline.flush();
            std::thread::scope(|scope| {
                let (ctx, settings) = (pipeline.ctx.clone(), pipeline.settings.clone());
                scope.spawn(move || super::pipeline::write_once(&ctx, &settings).unwrap());
                pipeline.erase_deal(100 + round);
                pipeline.try_write().unwrap();
            });
            pipeline.write();
        }
        assert_eq!(lake.number("SELECT sum(amount) FROM deals"), 36.0);
    });
}

#[test]
fn a_model_reads_a_partitioned_table_that_another_engine_keeps() {
    DELTA.enter(|| {
        let lake = Folder::new();
        lake.python(
            "import datetime as d
rows_of = lambda ids, **more: pa.table({'id': pa.array(ids, pa.int32()), **more})
write('health', rows_of([1, 2, 3], region=['a/b é', None, 'c'], day=[d.date(2026, 1, 2)] * 3), partition_by=['region', 'day'])
table('health').delete('id = 3')
table('health').create_checkpoint()
later = rows_of([4], region=['c'], day=[d.date(2026, 1, 3)], score=[0.5], tags=[['x']], seen=[d.datetime(2026, 1, 3, 9, tzinfo=d.UTC)])
write('health', later, mode='append', schema_mode='merge')",
        );
        let mut read = lake.model("health").unwrap();
        read.rows.sort();
        let expected = [
            ["1", "a/b é", "2026-01-02", "", "", ""],
            ["2", "", "2026-01-02", "", "", ""],
            ["4", "c", "2026-01-03", "0.5", r#"["x"]"#, "2026-01-03T09:00:00.000Z"],
        ];
        assert_eq!(read.rows, expected);
        assert_eq!(lake.model("missing").unwrap_err().kind, ErrorKind::Settings);
    });
}

#[test]
fn a_model_follows_column_mapping_and_refuses_what_it_cannot_read() {
    DELTA.enter(|| {
        let lake = Folder::new();
        lake.python("write('t', pa.table({'account id': [7]}), configuration={'delta.columnMapping.mode': 'name'})");
        let read = lake.model("t").unwrap();
        assert_eq!((&*read.columns[0].name, read.rows.concat()), ("account id", vec!["7".to_owned()]));

        let add = r#"{"add":{"path":"x","partitionValues":{},"size":1,"modificationTime":1,"dataChange":true,
            "deletionVector":{"storageType":"i"}}}"#;
        let protocol = r#"{"protocol":{"minReaderVersion":3,"minWriterVersion":7,"readerFeatures":["tomorrow"]}}"#;
        for (commit, cause) in [(add, "deletion vectors"), (protocol, "tomorrow")] {
            std::fs::write(lake.path().join(format!("t/_delta_log/{:020}.json", 1)), commit).unwrap();
            assert!(lake.model("t").unwrap_err().message.contains(cause));
        }
    });
}
