use std::process::Command;

use spoke_proto::settings::Secret;
use spoke_proto::{ColumnType, ErrorKind};
use spoke_test_services::output;
use spoke_test_services::snowflake::{self, Database, SNOWFLAKE};
use spoke_writer::{TargetSettings, check_target};

use super::pipeline::{Pipeline, TARGET};
use super::{Warehouse, model};

struct Snowflake(Database);

impl Warehouse for Snowflake {
    fn around(test: impl FnOnce()) {
        SNOWFLAKE.enter(test);
    }

    fn new() -> Self {
        Self(snowflake::database())
    }

    fn interrupt(&mut self, meanwhile: impl FnOnce()) {
        self.0.proxy.cut();
        meanwhile();
        self.0.proxy.mend();
    }

    fn settings(&self) -> TargetSettings {
        Self::settings_for(&self.0.url())
    }

    fn settings_for(url: &str) -> TargetSettings {
        let mut settings = super::eager(url);
        settings.connection.driver = Some(snowflake::driver());
        settings
    }

    fn sql(&self, sql: &str) -> String {
        self.0.query(sql)
    }
}

conformance!(Snowflake);

/// fakesnow lets anyone in, so this shows only that the driver can sign with the key.
#[test]
fn logs_in_with_a_key_pair() {
    SNOWFLAKE.enter(|| {
        let warehouse = Snowflake::new();
        let generate =
            |more: &[&str]| output(Command::new("openssl").args(["genpkey", "-algorithm", "RSA"]).args(more));
        let check = |key: &str, passphrase: Option<&str>| {
            let mut settings = Snowflake::settings_for(&warehouse.0.url().replace(":dummy", ""));
            settings.connection.private_key = Some(Secret::new(key));
            settings.connection.password = passphrase.map(Secret::new);
            check_target("hubspot", TARGET, &settings, "".as_ref(), &[])
        };
        let encrypted = generate(&["-aes256", "-pass", "pass:hunter2"]);
        check(&generate(&[]).replace('\n', "\\n"), None).unwrap();
        check(&encrypted, Some("hunter2")).unwrap();
        for (key, passphrase) in [(&*encrypted, Some("hunter3")), (&encrypted, None), ("hunter2", None)] {
            let error = check(key, passphrase).unwrap_err();
            assert!(error.is(ErrorKind::Settings) && !error.to_string().contains("hunter"), "{error}");
        }
    });
}

#[test]
fn a_schema_is_created_and_a_model_reads_it_by_lower_case_names() {
    SNOWFLAKE.enter(|| {
        let warehouse = Snowflake::new();
        let mut pipeline = Pipeline::new(TargetSettings { schema: Some("crm".into()), ..warehouse.settings() });
        pipeline.put_deal(1, &[("amount", "1.5"), ("closedate", "2999-01-01T00:00:00.5Z")]);
        pipeline.write();
        let sql = r#"SELECT amount, closedate, renewal AS "Due" FROM crm.deals;"#;
        let read = model(&warehouse.settings(), sql).unwrap();
        let columns = Vec::from_iter(read.columns.iter().map(|column| (&*column.name, column.ty)));
        assert_eq!(
            columns,
            [("amount", ColumnType::Number), ("closedate", ColumnType::Time), ("Due", ColumnType::Date)]
        );
        assert_eq!(read.rows, [["1.5", "2999-01-01T00:00:00.500Z", ""]]);
        for sql in ["DELETE FROM crm.deals_all", "SELECT * FROM missing"] {
            assert_eq!(model(&warehouse.settings(), sql).unwrap_err().kind, ErrorKind::Settings, "{sql}");
        }
        assert_eq!(warehouse.number("SELECT count(*) FROM crm.deals"), 1.0);
    });
}
