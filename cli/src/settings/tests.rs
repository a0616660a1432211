use std::path::Path;

use spoke_proto::ErrorKind;

use super::*;

const SECRET: &str = "pat-na1-planted";
const TOKEN: &str = "[hubspot]\ntoken = \"${TOKEN}\"\n";
const SYNC: &str = "[models.health]\nurl = \"${UNSET}\"\nsql = \"select 1\"\nkey = [\"id\"]\n\
    [syncs.health]\nfrom = \"health\"\nobject = \"companies\"\nmode = \"update\"\n\
    match = { property = \"_id\", column = \"id\" }\nfields = { score = \"score\" }\n";

fn at(path: &Path, text: &str) -> Result<Settings> {
    let variables = [("TOKEN", format!("{SECRET}\r\n")), ("CALLS", "5000".into()), ("ODD", "a\"b\\c${TOKEN}".into())];
    let variables = BTreeMap::from(variables);
    Settings::from_text(text, path, Box::new(move |name| variables.get(name).cloned()))
}

fn parse(text: &str) -> Result<Settings> {
    at(Path::new("spoke.toml"), text)
}

/// The first error of any section, which must be about settings, have a next step and hold no secret.
#[track_caller]
fn refusal(text: &str) -> String {
    let all = |settings: Settings| {
        settings.hubspot()?;
        settings.kafka()?;
        settings.reader()?;
        settings.queries()?;
        settings.targets()?;
        settings.syncs().map(drop)
    };
    let error = parse(text).and_then(all).expect_err(text);
    assert!(error.is(ErrorKind::Settings) && error.hint.is_some(), "{error}");
    assert!(!error.to_string().contains(SECRET), "{error}");
    error.to_string()
}

#[test]
fn a_token_is_enough() {
    let settings = parse(TOKEN).unwrap();
    assert_eq!(settings.name, "hubspot");
    assert_eq!(settings.hubspot().unwrap().token.unwrap().expose(), SECRET);
    assert_eq!(settings.reader().unwrap().unwrap().objects, ["*"]);
    assert_eq!(settings.targets().unwrap()["local"].connection.url.expose(), "sqlite:hubspot.db");
}

#[test]
fn kafka_a_sync_or_a_disabled_target_leaves_no_default_target() {
    for more in ["[kafka]\nbrokers = \"b:1\"", SYNC, "[targets.a]\nurl = \"${UNSET}\"\nenabled = false"] {
        assert!(parse(&format!("{TOKEN}{more}")).unwrap().targets().unwrap().is_empty(), "{more}");
    }
}

#[test]
fn with_syncs_only_what_is_needed_is_read() {
    assert!(parse(SYNC).unwrap().reader().unwrap().is_none());
    assert!(parse(&format!("{SYNC}enabled = false")).unwrap().reader().unwrap().is_none());
    let query = "[queries.q]\nsql = \"select d._id from deals_all d join health h on h.id = d._id\"";
    assert_eq!(parse(&format!("{SYNC}{query}")).unwrap().reader().unwrap().unwrap().objects, ["deals"]);
}

#[test]
fn a_section_needs_only_its_own_variables() {
    let settings = parse("[hubspot]\ntoken = \"${UNSET}\"\n[targets.a]\nurl = \"sqlite:a.db\"").unwrap();
    assert_eq!(settings.targets().unwrap().len(), 1);
    assert_eq!(
        settings.hubspot().unwrap_err().message,
        "spoke.toml:2: hubspot.token needs the variable UNSET, which is not set"
    );
}

#[test]
fn variables_are_text_and_never_toml() {
    let settings = parse("[queries.q]\nsql = \"${ODD} $${KEPT} $1\"\n[hubspot]\ndaily_calls = \"${CALLS}\"").unwrap();
    assert_eq!(settings.queries().unwrap()["q"].sql, "a\"b\\c${TOKEN} ${KEPT} $1");
    assert_eq!(settings.hubspot().unwrap().daily_calls, Some(5000));
}

#[test]
fn values_are_taken_as_people_and_helm_write_them() {
    let text =
        "[hubspot]\naccount_id = 1234567\ndaily_calls = 50000.0\n[reader]\nmode = \"Incremental\"\nsince = 2026-01-31";
    let settings = parse(text).unwrap();
    let hubspot = settings.hubspot().unwrap();
    assert_eq!((hubspot.account_id.as_deref(), hubspot.daily_calls), (Some("1234567"), Some(50_000)));
    assert_eq!(settings.reader().unwrap().unwrap().since, Some(spoke_reader::Since::At(1_769_817_600_000)));
}

#[test]
fn a_windows_file_with_a_shared_connection_and_a_secret_file() {
    let dir = tempfile::Builder::new().prefix("mes données ").tempdir().unwrap();
    std::fs::write(dir.path().join("password.txt"), "\u{feff}hunter2\r\n").unwrap();
    let text = "\u{feff}[connections.db]\nurl = \"postgres://a@db/x\"\npassword_file = \"password.txt\"\n\
        options = { a = \"1\", b = \"2\" }\n[connections.unused]\nurl = \"${UNSET}\"\n\
        [targets.t]\nconnection = \"db\"\noptions = { b = \"3\" }\n[queries.q]\nsql = '''\nselect\n1'''\n";
    std::fs::write(dir.path().join("spoke.toml"), text.replace('\n', "\r\n")).unwrap();
    let settings = Settings::load(&dir.path().join("spoke.toml")).unwrap();
    let connection = settings.targets().unwrap().remove("t").unwrap().connection;
    assert_eq!(connection.password.unwrap().expose(), "hunter2");
    assert_eq!(connection.options, [("a".to_owned(), "1".to_owned()), ("b".to_owned(), "3".to_owned())].into());
    assert_eq!(settings.queries().unwrap()["q"].sql, "select\n1");
    assert_eq!(settings.base_dir, dir.path());
}

#[test]
fn mistakes_name_the_line_and_the_mend_but_no_secret() {
    let sync = |line: &str| format!("[syncs.s]\nfrom = \"q\"\nobject = \"deals\"\n{line}");
    for (text, expected) in [
        (
            format!("tokn = \"{SECRET}\""),
            "spoke.toml:3: unknown key \"tokn\" in [hubspot] (hint: Did you mean \"token\"?)",
        ),
        (format!("client_secret = {SECRET}"), "spoke.toml:3:17: this is not valid TOML"),
        (format!("client_secret = “{SECRET}”"), "curly quotes"),
        (format!("client_secret_file = \"{SECRET}\""), "could not read the file that hubspot.client_secret_file names"),
        (format!("daily_calls = \"{SECRET}\""), "spoke.toml:3: hubspot.daily_calls must be a whole number"),
        (format!("[targets]\na = \"postgres://me:{SECRET}@db\""), "spoke.toml:4: targets.a must be a table"),
        (format!("[targets.a]\nconnection = \"postgres://me:{SECRET}@db\""), "names no connection"),
        ("timeout = \"${TOKEN}\"".into(), "spoke.toml:3: hubspot.timeout is not valid"),
        ("```".into(), "Markdown code fence"),
        ("timeout = 30".into(), "timeout = \"15m\""),
        ("daily_calls = -1".into(), "spoke.toml:3: hubspot.daily_calls is not valid"),
        ("client_secret = \"$TOKEN\"".into(), "Write \"${TOKEN}\"."),
        ("client_id = \"${TOKEN\"".into(), "does not name a variable"),
        ("objects = [\"deals\"]".into(), "It belongs under [reader]."),
        ("name = \"crm\"".into(), "Move it to the top of the file"),
        ("[target.a]".into(), "Did you mean \"targets\"?"),
        ("[[targets]]".into(), "single brackets"),
        ("[reader]\nobjects = \"deals\"".into(), "spoke.toml:4: reader.objects must be a list"),
        ("[reader]\nmode = \"inital\"".into(), "Did you mean \"initial\"?"),
        ("[targets.a]\nstreams = [\"*\"]".into(), "spoke.toml:3: [targets.a] has no `url`"),
        ("[targets.a]\nurl = \"sqlite:a\"\nconnection = \"b\"".into(), "both url and connection"),
        (
            sync("match = [{ property = \"a\", colum = \"b\" }]"),
            "spoke.toml:6: unknown key \"colum\" in [syncs.s.match[0]]",
        ),
        (sync("fields.a = { column = \"b\", write = \"on_creat\" }"), "Did you mean \"on_create\"?"),
        (
            SYNC.replace("from = \"health\"", "from = \"helth\""),
            "spoke.toml:8: there is no model or query \"helth\"; did",
        ),
    ] {
        let said = refusal(&format!("{TOKEN}{text}"));
        assert!(said.contains(expected), "{text}\ngave {said}");
    }
}

#[test]
fn names_must_suit_topics_and_tables_and_not_clash() {
    assert!(refusal("[queries.\"Won Deals!\"]").contains("Call it [queries.won_deals]."));
    assert!(refusal("name = \"../up\"").contains("prefix of topics"));
    assert!(refusal("[queries.a]\n[models.a]").contains("a query has the same name"));
    for taken in [
        "deals",
        "owners",
        "deals_to_companies",
        "p_cars",
        "raw",
        "rejects",
        "deals_all",
        "deals_changes",
        "api_replies",
    ] {
        assert!(refusal(&format!("[targets.api]\n[queries.{taken}]")).contains("needs another name"), "{taken}");
    }
    assert!(refusal("[queries.stage]\n[queries.stage_changes]").contains("a stream's events"));
    assert!(parse("[queries.lead_to_deal]\n[queries.stage_changes]\n[syncs.deals]").is_ok());
}

#[test]
fn a_target_may_name_only_streams_that_can_exist_or_that_the_log_holds() {
    let settings = parse("[queries.won]\n[targets.a]\nstreams = []").unwrap();
    let published = || Ok(vec![spoke_proto::Schema::object("retired", [])]);
    let check = |stream: &str| super::names::check_target(&settings, "a", &[stream.to_owned()], published);
    for stream in ["Deals", "won", "p_*", "retired"] {
        assert_eq!(check(stream), Ok(()));
    }
    assert!(check("deal").unwrap_err().message.contains("did you mean \"deals\""));
}

#[test]
fn the_reference_page_is_current() {
    let page = include_str!("../../../docs/settings.md");
    assert!(page == reference::markdown(), "run `cargo run -- schema --markdown > docs/settings.md`");
    let undescribed: Vec<_> = page.lines().filter(|line| line.ends_with("|  |")).collect();
    assert!(undescribed.is_empty(), "these keys need a doc comment: {undescribed:?}");
}
