//! The fake itself. The cases are in `e2e/prism/checks.py`.

use slipway_e2e::prism::{Kind, Prism, RECORDINGS, Version};
use slipway_e2e::{Slipway, host_or_skip, shared_data};

fn furnished(slipway: &Slipway, version: Version) -> Prism {
    let prism = Prism::start(slipway, version);
    prism.furnish();
    prism.limit_rates(false);
    prism
}

#[test]
fn nutanix_s_own_sdk_drives_the_fake() {
    let slipway = host_or_skip!();
    let prism = furnished(&slipway, Version::V4_2);
    prism.check("Sdk", None);
    assert_eq!(prism.requests("POST /ahv/config/vms")[0].login, "session");
    // The check of the error's model asks for that.
    let violations = prism.take_violations();
    assert!(matches!(&violations[..], [only] if only.contains("$limit")), "{violations:?}");
}

#[test]
fn the_fake_refuses_what_a_real_one_refuses() {
    let slipway = host_or_skip!();
    let prism = furnished(&slipway, Version::V4_0);
    prism.check("Strictness", None);
    let refused = prism.requests("*").into_iter().filter(|one| one.method != "OPTIONS");
    assert_eq!(prism.take_violations().len(), refused.filter(|one| [400, 404, 428].contains(&one.status)).count());

    prism.limit_rates(true);
    prism.check("RateLimits", None);
    assert_eq!(prism.throttled(), 1);
}

#[test]
fn the_fake_s_replies_have_the_recorded_shapes() {
    let slipway = host_or_skip!();
    let Some(recordings) = shared_data(RECORDINGS) else { return };
    let prism = furnished(&slipway, Version::V4_0);
    prism.check("Recordings", Some(recordings));
    assert!(prism.load_recordings());
    assert_eq!(prism.all(Kind::Vm).len(), 1 + 26);
}
