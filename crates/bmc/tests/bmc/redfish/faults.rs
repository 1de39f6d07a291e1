//! BMCs that cannot be worked with, and what is said of them.

use serde_json::json;
use slipway_bmc::{Bmc, Settings};
use tokio::net::TcpSocket;
use tokio::time::Instant;

use super::quirks::only_resets;
use super::service::{Answer, Quirk, SYSTEM, SYSTEMS, Service, status};
use crate::{NETWORK, assert_fails, in_small_steps, settings};

/// Gives the service, to be asked what it saw.
async fn fails(quirk: Quirk, reason: &str, words: &str, most_seconds: u64) -> Service {
    let (service, begun) = (Service::start(quirk).await, Instant::now());
    assert_fails(service.start_machine(NETWORK).await, reason, words);
    assert!(begun.elapsed().as_secs() <= most_seconds, "{words}: {:?}", begun.elapsed());
    service
}

#[tokio::test(start_paused = true)]
async fn a_wrong_password_is_sent_once() {
    let mut service = Service::start(|_, _| None).await;
    service.settings.password = "wrong".into();
    assert_fails(service.start_machine(NETWORK).await, "Unauthorized", "401");
    assert_eq!(service.state().requests.len(), 1);

    let revoked = fails(|_, r| (r.method == "PATCH").then(|| status(401)), "Unauthorized", "401", 0).await;
    assert_eq!(revoked.changes(), 1);
    fails(|_, r| (r.method != "GET").then(|| status(403)), "Unauthorized", "403", 0).await;
}

#[tokio::test(start_paused = true)]
async fn a_bmc_that_is_away_is_given_up_in_time() {
    fails(|_, _| Some(Answer::Never), "Unreachable", "in time", 10).await;
    fails(|_, _| Some(Answer::HangUp), "Unreachable", "no answer", 5).await;
    fails(|_, _| Some(Answer::Bare(503, "Retry-After: 3600\r\n".into())), "Unreachable", "503", 15).await;
    let crawls: Quirk = |s, _| (s.requests.len() % 4 != 0).then(|| Answer::Bare(503, "Retry-After: 3\r\n".into()));
    fails(crawls, "Unreachable", "more than 30 s", 50).await;

    let deaf = TcpSocket::new_v4().unwrap();
    deaf.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let (settings, begun) = (settings(format!("redfish+http://{}", deaf.local_addr().unwrap())), Instant::now());
    assert_fails(in_small_steps(Bmc::connect(&settings)).await, "Unreachable", "refused");
    assert!(begun.elapsed().as_secs() <= 5);
}

#[tokio::test(start_paused = true)]
async fn a_machine_is_not_started_if_the_override_does_not_hold() {
    let service = fails(|_, r| (r.method == "PATCH").then(|| status(204)), "Refused", "does not keep it", 4).await;
    assert_eq!(service.state().count("POST"), 0);

    let explains: Quirk = |_, request| {
        let detail = json!([{"Message": format!("In\nlockdown{}", ".".repeat(5000))}]);
        (request.method == "PATCH").then(|| Answer::Json(400, json!({"error": {"@Message.ExtendedInfo": detail}})))
    };
    let service = fails(explains, "Refused", "In lockdown", 0).await;
    assert!(service.start_machine(NETWORK).await.unwrap_err().to_string().len() < 400);
    assert_eq!(service.state().count("POST"), 0);
}

#[tokio::test(start_paused = true)]
async fn power_that_does_not_come_is_reported_and_a_button_is_pressed_once() {
    let service = fails(|_, r| (r.method == "POST").then(|| status(204)), "Refused", "still off", 30).await;
    assert_eq!(service.state().count("POST"), 3);
    fails(|s, r| only_resets(s, r, &["Nmi"]), "Refused", "no ResetType", 5).await;

    let dull: Quirk = |s, r| only_resets(s, r, &["PushPowerButton"]).or((r.method == "POST").then(|| status(204)));
    let mute: Quirk = |s, r| only_resets(s, r, &["PushPowerButton"]).or((r.method == "POST").then_some(Answer::HangUp));
    for (quirk, reason) in [(dull, "Refused"), (mute, "Unreachable")] {
        assert_eq!(fails(quirk, reason, "", 30).await.state().count("POST"), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn replies_that_are_no_use_are_refused_at_once() {
    let cases: [(Quirk, &str); 7] = [
        (|_, _| Some(status(200)), "not a JSON object"),
        (|_, _| Some(Answer::Json(200, json!({"Members": 7}))), "no systems"),
        (|_, _| Some(Answer::Json(200, json!({"Name": "x".repeat(1 << 20)}))), "larger than 1 MiB"),
        (|_, _| Some(Answer::Json(200, json!({"Members": vec![json!({"@odata.id": SYSTEM}); 65]}))), "more than 64"),
        (|_, _| Some(Answer::Json(200, json!({"Members@odata.nextLink": SYSTEMS}))), "more than 64"),
        (|_, r| Some(Answer::Bare(302, format!("Location: {}\r\n", r.path))), "redirects"),
        (|_, r| (r.path == SYSTEM).then(|| Answer::Json(200, json!({}))), "no power state"),
    ];
    for (quirk, words) in cases {
        fails(quirk, "Refused", words, 1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_sent_to_another_origin() {
    let other = Service::start(|_, _| None).await;
    let url = other.settings.address.replace("redfish+", "") + SYSTEM;
    let places = [
        (SYSTEMS, json!({"Members": [{"@odata.id": url}]})),
        (SYSTEMS, json!({"Members@odata.nextLink": url.replace("http:", "")})),
        (SYSTEMS, json!({"MovedTo": url})),
        (SYSTEM, json!({"PowerState": "Off", "@Redfish.Settings": {"SettingsObject": {"@odata.id": url}}})),
        (SYSTEM, json!({"PowerState": "Off", "Actions": {"#ComputerSystem.Reset": {"target": url}}})),
    ];
    let follows_moved_to: Quirk = |state, request| {
        let url = state.resources.get(&request.path)?["MovedTo"].as_str()?;
        Some(Answer::Bare(307, format!("Location: {url}\r\n")))
    };
    for (path, content) in places {
        let service = Service::start(follows_moved_to).await;
        service.state().resources.insert(path.into(), content);
        assert_fails(service.start_machine(NETWORK).await, "Refused", "not followed");
    }
    assert!(other.state().requests.is_empty());
}

#[tokio::test]
async fn a_proxy_in_the_environment_is_not_used() {
    const ADDRESS: &str = "SLIPWAY_TEST_BMC";
    if let Ok(address) = std::env::var(ADDRESS) {
        Bmc::connect(&settings(address)).await.unwrap();
        return;
    }
    let (bmc, proxy) = (Service::start(|_, _| None).await, Service::start(|_, _| None).await);
    let Settings { address, .. } = &proxy.settings;
    // The environment is the whole process's, so the test runs again in another.
    let mut again = tokio::process::Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", std::thread::current().name().unwrap()]).env_clear();
    again.env(ADDRESS, &bmc.settings.address).env("http_proxy", address.replace("redfish+", ""));
    assert!(again.output().await.unwrap().status.success());
    assert_eq!((bmc.state().requests.len(), proxy.state().requests.len()), (2, 0));
}
