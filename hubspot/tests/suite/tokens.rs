use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use futures::future::try_join_all;
use spoke_hubspot::{Client, ClientOptions, HubSpotSettings, Login, Purpose};
use spoke_proto::ErrorKind;
use spoke_proto::settings::Secret;
use spoke_simulator::{CLIENT_ID, CLIENT_SECRET, Config, Endpoint, Fault, Simulator, Switches, When};

use crate::{account, eventually, first_page, service, settings, settings_for, spawn_first_page};

fn oauth(sim: &Simulator, refresh_token: Option<&str>) -> HubSpotSettings {
    HubSpotSettings {
        token: None,
        client_id: Some(CLIENT_ID.to_owned()),
        client_secret: Some(Secret::new(CLIENT_SECRET)),
        refresh_token: refresh_token.map(Secret::new),
        consent_url: format!("{}/oauth/authorize", sim.url()),
        ..settings(sim)
    }
}

fn in_folder(folder: &Path) -> ClientOptions {
    ClientOptions { base_dir: folder.to_owned(), state_dir: folder.join("state"), ..ClientOptions::default() }
}

#[tokio::test]
async fn field_case_27_a_wrong_static_token_stops_at_once_and_is_not_repeated() {
    let sim = account(0);
    let error = first_page(&service(&settings_for(&sim.url(), "pat-na1-marked")), Purpose::Poll).await.unwrap_err();
    assert!(error.is(ErrorKind::Failed) && error.message.contains("refused the token"));
    assert!(!format!("{error:?}").contains("marked"));
    assert_eq!(sim.calls().total(), 1);
}

#[tokio::test]
async fn a_token_for_another_account_reads_nothing() {
    let sim = account(1);
    let client = service(&HubSpotSettings { account_id: Some("42".into()), ..settings(&sim) });
    let error = first_page(&client, Purpose::Poll).await.unwrap_err();
    assert!(error.is(ErrorKind::Failed) && error.message.contains(&sim.account_id().to_string()));
    assert_eq!(sim.calls().endpoint(Endpoint::List), 0);
}

#[test]
fn settings_that_cannot_sign_in_name_the_key() {
    let plain = || settings_for("http://127.0.0.1:1", "pat-na1-marked");
    let cases = [
        (HubSpotSettings { token: None, ..plain() }, "no token"),
        (HubSpotSettings { token: Some(Secret::new(" ")), ..plain() }, "hubspot.token is empty"),
        (HubSpotSettings { token: Some(Secret::new("pat marked")), ..plain() }, "holds a space"),
        (HubSpotSettings { token_file: Some("t".into()), ..plain() }, "more than one"),
        (HubSpotSettings { token: None, token_file: Some("absent".into()), ..plain() }, "token_file"),
        (HubSpotSettings { token: None, client_id: Some("id".into()), ..plain() }, "client_secret"),
    ];
    for (settings, words) in cases {
        let error = Client::new(&settings, ClientOptions::default()).err().unwrap();
        assert!(error.is(ErrorKind::Settings) && error.message.contains(words), "{error}");
        assert!(!format!("{error:?}{settings:?}").contains("marked"));
    }
}

#[tokio::test]
async fn a_token_file_is_replaced_while_calls_wait_and_its_account_is_checked_again() {
    let (sim, folder) = (account(1), tempfile::tempdir().unwrap());
    std::fs::write(folder.path().join("token"), format!("\u{feff}{}\r\n", sim.token())).unwrap();
    let settings = HubSpotSettings { token: None, token_file: Some("token".into()), ..settings(&sim) };
    let client = Client::new(&settings, in_folder(folder.path())).unwrap();
    first_page(&client, Purpose::Poll).await.unwrap();
    sim.set_token("pat-na1-second");
    let call = spawn_first_page(&client, Purpose::Poll);
    eventually(|| client.trouble().is_some()).await;
    std::fs::write(folder.path().join("token"), "pat-na1-second").unwrap();
    assert_eq!(call.await.unwrap().unwrap().len(), 1);
    assert_eq!(sim.calls().endpoint(Endpoint::AccountDetails), 2);
}

#[tokio::test]
async fn field_case_27_oauth_renews_ahead_of_time_and_once_for_all() {
    let (sim, folder) = (account(1), tempfile::tempdir().unwrap());
    sim.inject(Fault::Status(429), When::next(1).endpoint(Endpoint::Token));
    let client = Client::new(&oauth(&sim, Some(&sim.refresh_token())), in_folder(folder.path())).unwrap();
    let twenty = || try_join_all((0..20).map(|_| first_page(&client, Purpose::Load)));
    twenty().await.unwrap();
    assert_eq!(sim.reset_calls().endpoint(Endpoint::Token), 2);

    sim.advance(Duration::from_mins(27));
    first_page(&client, Purpose::Poll).await.unwrap();
    twenty().await.unwrap();
    let calls = sim.reset_calls();
    assert_eq!((calls.endpoint(Endpoint::Token), calls.status(401)), (1, 0));

    sim.expire_access_tokens();
    twenty().await.unwrap();
    assert_eq!(sim.calls().endpoint(Endpoint::Token), 1);

    sim.uninstall_app();
    let error = first_page(&client, Purpose::Poll).await.unwrap_err();
    assert!(error.is(ErrorKind::Failed) && error.hint.unwrap().contains("spoke login"));
}

#[tokio::test]
async fn a_rotated_refresh_token_serves_the_next_process_and_another_beside_it() {
    let switches = Switches { refresh_token_rotates: true, ..Switches::default() };
    let (sim, folder) = (Simulator::start(Config::instant().switches(switches)), tempfile::tempdir().unwrap());
    let settings = oauth(&sim, Some(&sim.refresh_token()));
    let start = || Client::new(&settings, in_folder(folder.path())).unwrap();
    let first = start();
    first_page(&first, Purpose::Poll).await.unwrap();
    first_page(&start(), Purpose::Poll).await.unwrap();
    sim.expire_access_tokens();
    first_page(&first, Purpose::Poll).await.unwrap();
    let mode = |path: &str| folder.path().join(path).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("state"), mode("state/hubspot-oauth.json")), (0o700, 0o600));
}

#[tokio::test]
async fn a_rotated_refresh_token_that_could_not_be_kept_is_kept_later() {
    let switches = Switches { refresh_token_rotates: true, ..Switches::default() };
    let (sim, folder) = (Simulator::start(Config::instant().switches(switches)), tempfile::tempdir().unwrap());
    let settings = oauth(&sim, Some(&sim.refresh_token()));
    let start = || Client::new(&settings, in_folder(folder.path())).unwrap();
    let (first, obstacle) = (start(), folder.path().join("state"));
    std::fs::write(&obstacle, "").unwrap();
    first_page(&first, Purpose::Poll).await.unwrap();
    std::fs::remove_file(obstacle).unwrap();
    first_page(&first, Purpose::Poll).await.unwrap();
    first_page(&start(), Purpose::Poll).await.unwrap();
}

#[tokio::test]
async fn login_takes_only_its_own_answer_and_leaves_a_working_token() {
    let (sim, folder) = (account(1), tempfile::tempdir().unwrap());
    let (settings, options) = (oauth(&sim, None), in_folder(folder.path()));
    assert!(Client::new(&settings, options.clone()).err().unwrap().hint.unwrap().contains("spoke login"));
    let (scopes, optional) = (["oauth".to_owned()], ["crm.objects.contacts.read".to_owned()]);
    let login = Login::start(&settings, &options, 0, &scopes, &optional).await.unwrap();
    let browser = reqwest::Client::builder().no_proxy().build().unwrap();
    let stray = browser.get(format!("{}?code=x&state=other", login.redirect_url)).send().await.unwrap();
    assert_eq!(stray.status(), 400);
    assert_eq!(browser.get(&login.url).send().await.unwrap().status(), 200);
    login.finish().await.unwrap();
    assert_eq!(first_page(&Client::new(&settings, options).unwrap(), Purpose::Poll).await.unwrap().len(), 1);
}
