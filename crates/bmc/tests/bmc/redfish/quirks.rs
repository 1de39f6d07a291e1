//! BMCs that are odd, and have to work all the same.

use serde_json::{Value, json};

use super::service::{Answer, Quirk, Request, SYSTEM, Service, State, status};
use super::{ENABLED, MODE, TARGET};
use crate::{DISK, NETWORK};

const AS_ASKED: [&str; 2] = ["Pxe Once UEFI", "Hdd Continuous Legacy"];
const WITHOUT_MODE: [&str; 2] = ["Pxe Once", "Hdd Continuous"];
const ALWAYS_LASTING: [&str; 2] = ["Pxe Continuous UEFI", "Hdd Continuous Legacy"];
const ALWAYS_ONCE: [&str; 2] = ["Pxe Once UEFI", "Hdd Once Legacy"];
const PENDING: &str = "/redfish/v1/Systems/1/Pending";

/// Each test boots from the network and from disk, and switches off after each.
macro_rules! quirks {
    ($($name:ident, $boots:expr, $quirk:expr;)*) => {$(
        #[tokio::test(start_paused = true)]
        async fn $name() {
            check($quirk, $boots).await;
        }
    )*};
}

async fn check(quirk: Quirk, boots: [&str; 2]) {
    let service = Service::start(quirk).await;
    for boot in [NETWORK, DISK] {
        service.start_machine(boot).await.unwrap();
        assert_eq!(service.state().system()["PowerState"], "On");
        service.switch_off().await.unwrap();
        assert_eq!(service.state().system()["PowerState"], "Off");
    }
    assert_eq!(service.boots(), boots);
}

quirks! {
    demands_the_etag_of_its_header, AS_ASKED, |s, r| etag(s, r, ("ETag", "W/\"1\""), Some("W/\"1\""), 428);
    demands_the_etag_of_its_body, AS_ASKED, |s, r| etag(s, r, ("@odata.etag", "\"1\""), Some("\"1\""), 428);
    demands_an_etag_and_gives_none, AS_ASKED, |s, r| etag(s, r, ("ETag", ""), Some("*"), 428);
    refuses_the_weak_form_of_its_etag, AS_ASKED, |s, r| etag(s, r, ("ETag", "W/\"1\""), Some("\"1\""), 412);
    refuses_any_etag, AS_ASKED, |s, r| etag(s, r, ("ETag", "W/\"1\""), None, 412);
    refuses_any_etag_without_saying_why, AS_ASKED, |s, r| etag(s, r, ("ETag", "\"1\""), None, 400);
    demands_an_etag_for_actions, AS_ASKED, |_, r| {
        (r.method == "POST" && r.header("if-match").is_none()).then(|| status(428))
    };
    changes_its_etag_after_it_was_read, AS_ASKED, |s, r| {
        let tag = format!("\"{}\"", s.count("PATCH").div_ceil(2));
        etag(s, r, ("ETag", &tag), Some(&tag), 412)
    };

    lacks_the_mode, WITHOUT_MODE, |s, _| {
        s.system()["Boot"].as_object_mut()?.retain(|field, value| field != MODE || !value.is_null());
        None
    };
    refuses_the_mode, WITHOUT_MODE, |_, r| r.body["Boot"].get(MODE).map(|_| status(400));
    refuses_the_mode_and_demands_an_etag, WITHOUT_MODE, |s, r| {
        etag(s, r, ("ETag", "W/\"1\""), Some("\"1\""), 412).or(r.body["Boot"].get(MODE).map(|_| status(500)))
    };
    refuses_once, ALWAYS_LASTING, |_, r| (r.body["Boot"][ENABLED] == "Once").then(|| status(400));
    refuses_continuous, ALWAYS_ONCE, |_, r| (r.body["Boot"][ENABLED] == "Continuous").then(|| status(400));
    lists_only_once, ALWAYS_ONCE, |s, _| {
        s.system()["Boot"][format!("{ENABLED}@Redfish.AllowableValues")] = json!(["Disabled", "Once"]);
        None
    };

    drops_every_other_override, AS_ASKED, |s, r| {
        (r.method == "PATCH" && s.count("PATCH") % 2 == 1).then(|| status(204))
    };
    drops_one_time_overrides, ALWAYS_LASTING, |_, r| (r.body["Boot"][ENABLED] == "Once").then(|| status(204));
    disables_one_time_overrides, ALWAYS_LASTING, |s, _| {
        let enabled = &mut s.system()["Boot"][ENABLED];
        if *enabled == "Once" {
            *enabled = "Disabled".into();
        }
        None
    };
    applies_its_settings_object_at_power_on, AS_ASKED, |s, r| {
        settings_object(s, json!({"Boot": {TARGET: "None"}}));
        if r.method == "POST" {
            s.system()["Boot"] = s.resources[PENDING]["Boot"].clone();
        }
        None
    };
    takes_the_override_only_in_an_empty_settings_object, AS_ASKED, |s, r| {
        settings_object(s, json!({}));
        if r.method == "POST" {
            s.system()["Boot"] = s.resources[PENDING]["Boot"].clone();
        }
        (r.method == "PATCH" && r.path == SYSTEM).then(|| status(405))
    };
    has_a_settings_object_for_other_things, AS_ASKED, |s, _| {
        settings_object(s, json!({"Boot": {"BootOrder": []}}));
        None
    };

    is_busy_at_first_and_then_now_and_again, AS_ASKED, |s, _| {
        (s.requests.len() < 5 || s.requests.len() % 3 == 0).then(|| Answer::Bare(503, "Retry-After: 1\r\n".into()))
    };
    hangs_up_now_and_then, AS_ASKED, |s, _| (s.requests.len() % 3 == 0).then_some(Answer::HangUp);
    redirects_to_a_trailing_slash, AS_ASKED, |_, r| {
        (!r.path.ends_with('/')).then(|| Answer::Bare(308, format!("Location: {}/\r\n", r.path)))
    };

    lists_only_forced_resets, AS_ASKED, |s, r| only_resets(s, r, &["ForceOn", "ForceOff"]);
    lists_only_a_graceful_way_off, AS_ASKED, |s, r| only_resets(s, r, &["On", "GracefulShutdown"]);
    has_only_a_button, AS_ASKED, |s, r| only_resets(s, r, &["PushPowerButton", "Nmi"]);
    refuses_on_without_a_list, AS_ASKED, |_, r| (r.body["ResetType"] == "On").then(|| status(400));
    takes_its_time_to_switch, AS_ASKED, |s, r| {
        let since = s.requests.iter().rev().position(|earlier| earlier.method == "POST")?;
        let mut system = s.system().clone();
        system["PowerState"] = format!("Powering{}", system["PowerState"].as_str()?).into();
        assert!(r.method != "POST" || s.count("POST") <= 4, "it was asked twice");
        (r.path == SYSTEM && (1..10).contains(&since)).then_some(Answer::Json(200, system))
    };
    refuses_what_it_has_just_done, AS_ASKED, |s, r| {
        (r.method == "POST").then(|| {
            if matches!(r.body["ResetType"].as_str(), Some("On" | "ForceOff")) {
                s.behave(r);
            }
            status(409)
        })
    };
}

fn etag(state: &mut State, request: &Request, given: (&str, &str), taken: Option<&str>, code: u16) -> Option<Answer> {
    state.system()[given.0] = given.1.into();
    (request.method == "PATCH" && request.header("if-match") != taken).then(|| status(code))
}

fn settings_object(state: &mut State, content: Value) {
    state.system()["@Redfish.Settings"] = json!({"SettingsObject": {"@odata.id": PENDING}});
    state.resources.entry(PENDING.into()).or_insert(content);
}

pub fn only_resets(state: &mut State, request: &Request, kinds: &[&str]) -> Option<Answer> {
    state.system()["Actions"]["#ComputerSystem.Reset"]["ResetType@Redfish.AllowableValues"] = json!(kinds);
    assert!(kinds.contains(&request.body["ResetType"].as_str()?), "{request:?}");
    None
}

#[tokio::test(start_paused = true)]
async fn a_machine_on_its_way_is_waited_for() {
    let quirk: Quirk = |state, _| {
        if state.requests.len() == 12 {
            let power = &mut state.system()["PowerState"];
            *power = power.as_str()?.trim_start_matches("Powering").into();
        }
        assert!(state.requests.len() > 12 || state.requests.len() == state.count("GET"));
        None
    };
    for (power, boots) in [("PoweringOff", 1), ("PoweringOn", 0)] {
        let service = Service::start(quirk).await;
        service.state().system()["PowerState"] = power.into();
        service.start_machine(NETWORK).await.unwrap();
        assert_eq!(service.state().system()["PowerState"], "On");
        assert_eq!(service.boots().len(), boots);
    }
}
