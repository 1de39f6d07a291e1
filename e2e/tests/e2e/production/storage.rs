//! Quotas with control planes as pods, and an etcd of three members that has run full.

use serde_json::json;
use slipway_e2e::production::databases::Database;
use slipway_e2e::production::{Production, plane};
use slipway_e2e::{eventually, host_or_skip, until};

use super::until_reason;
use crate::storage::{ballast, get_back_within_it, outgrow_the_quota};

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn quotas_hold_in_sql_and_a_full_etcd_is_given_room_again() {
    let production = Production::prepare(host_or_skip!(), 1, "c4-m16");
    production.install("replicas=1 --set-string etcd.quotaBytes=33554432");
    let hub = &production.hub;
    let _databases = (Database::mariadb(&production), Database::postgres(&production));
    hub.apply(&plane("a", json!({"dataStore": "postgres", "storageQuota": "8Mi"})));
    production.settled("a");
    let tenant = production.tenant("a");
    outgrow_the_quota(&tenant);
    until_reason(&production, "a", "WithinQuota", "Locked");
    production.move_to("a", "mariadb");
    get_back_within_it(&tenant);

    production.move_to("a", "default");
    let replicas = |count: u8| hub.run(&format!("scale deployment slipway -n slipway-system --replicas={count}"));
    let write = |verb: &str| tenant.attempt(&format!("{verb} -f -"), &[], ballast("busy").to_string().as_bytes());
    eventually("it answers", || write("create"));
    replicas(0);
    let _ = until(
        "etcd is full",
        || (0..20).try_for_each(|_| write("replace").map(drop)),
        |outcome| outcome.as_ref().is_err_and(|refusal| refusal.contains("database space exceeded")),
    );
    replicas(1);
    eventually("it takes writes again", || write("replace"));
}
