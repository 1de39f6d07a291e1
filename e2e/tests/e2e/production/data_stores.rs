//! Tenants in PostgreSQL, MariaDB and etcd, and between them.

use serde_json::{Value, json};
use slipway_e2e::production::counter::Counter;
use slipway_e2e::production::databases::Database;
use slipway_e2e::production::{Production, plane};
use slipway_e2e::{eventually, host_or_skip, until};

use super::{state, until_reason};
use crate::manifests::{condition, list, text};

fn in_store(name: &str, store: &str) -> Value {
    plane(name, json!({"dataStore": store, "dataStoreSchema": format!("of_{name}")}))
}

fn asleep(name: &str, store: &str) -> Value {
    let mut plane = in_store(name, store);
    plane["spec"]["controlPlane"]["deployment"]["replicas"] = json!(0);
    plane
}

fn a_table_of_an_early_kine_is_rewritten_and_what_serves_others_is_refused(
    production: &Production,
    mariadb: &Database,
    postgres: &Database,
) {
    let in_early = |statement: &str| postgres.ask(Some(["of_early", ""]), statement).unwrap();
    postgres.ask(None, "CREATE DATABASE of_early").unwrap();
    in_early("CREATE TABLE kine (id SERIAL, name VARCHAR(630), create_revision INTEGER, prev_revision INTEGER)");
    postgres.ask(None, "CREATE ROLE of_clerk CREATEDB").unwrap();
    mariadb.ask(None, "CREATE DATABASE of_shop; CREATE TABLE of_shop.orders (id INTEGER)").unwrap();
    mariadb.ask(None, "CREATE USER of_reader; GRANT SELECT ON of_shop.* TO of_reader").unwrap();
    let planes = [("early", "postgres"), ("clerk", "postgres"), ("shop", "mariadb"), ("reader", "mariadb")];
    production.hub.apply(&list(planes.map(|(name, store)| asleep(name, store))));
    for (name, cause) in [("clerk", "rights outside"), ("reader", "rights outside"), ("shop", "other tables")] {
        let message = until_reason(production, name, "Ready", "DataStoreUnavailable");
        assert!(message.contains(cause), "{message}");
    }
    production.hub.run("delete tcp shop --wait=false");
    until_reason(production, "shop", "Ready", "Deleting");
    mariadb.ask(None, "SELECT * FROM of_shop.orders").unwrap();
    until_reason(production, "early", "Ready", "Sleeping");
    assert_eq!(
        in_early(
            "SELECT collation_name FROM information_schema.columns WHERE table_name = 'kine' AND column_name = 'name'"
        ),
        "C"
    );
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_move_outlives_the_leader_or_is_taken_back_and_a_deletion_takes_only_its_own() {
    let production = Production::prepare(host_or_skip!(), 1, "c4-m16");
    production.install("replicas=2,etcd.members=1");
    let (hub, mariadb, postgres) = (&production.hub, Database::mariadb(&production), Database::postgres(&production));
    let databases = || mariadb.ask(None, "SHOW DATABASES LIKE 'of%'").unwrap();
    hub.apply(&list([in_store("a", "mariadb"), in_store("ab", "mariadb")]));
    production.settled("a");
    production.settled("ab");
    assert_eq!(hub.get("datastore mariadb")["status"]["usedBy"], json!(["default/a", "default/ab"]));
    let password = production.secret("a-datastore-config", "DB_PASSWORD");
    let read =
        |database: &str| mariadb.ask(Some(["of_a", &password]), &format!("SELECT 1 FROM {database}.kine LIMIT 1"));
    assert_eq!(read("of_a").unwrap(), "1");
    assert!(read("of_ab").unwrap_err().contains("denied"));

    let (tenant, neighbour) = (production.tenant("a"), production.tenant("ab"));
    neighbour.run("create configmap kept");
    hub.run("annotate tcp ab slipway.dev/deletion-policy=Retain");
    until("its keys are disowned", || hub.get("secret ab-ca")["metadata"]["ownerReferences"].take(), Value::is_null);
    hub.run("delete tcp ab --cascade=foreground");
    let large = |index: u32| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": format!("s{index}")}, "stringData": {"a": "⛵".repeat(70_000)}});
    tenant.attempt("create -f -", &[], list((0..120).map(large)).to_string().as_bytes()).unwrap();
    let counter = Counter::start(&tenant);

    // The leader dies in the middle of the copy.
    counter.through(|| {
        hub.patch("tcp a", json!({"spec": {"dataStore": "postgres"}}));
        production.until_plane("a", "is being copied", |status| status["storage"]["move"]["step"] == "Copying");
        production.kill_the_leader();
        assert_eq!(production.settled("a")["storage"]["dataStoreName"], "postgres");
    });
    assert_eq!(databases(), "of_ab");
    assert_eq!(tenant.names("secrets").len(), 120);

    hub.run("annotate tcp a kamaji.clastix.io/migration-timeout=0s");
    counter.through(|| {
        hub.patch("tcp a", json!({"spec": {"dataStore": "default"}}));
        assert!(until_reason(&production, "a", "Stored", "MoveFailed").contains("migration-timeout"));
        hub.patch(
            "tcp a",
            json!({"spec": {"controlPlane": {"service": {"additionalMetadata": {"labels": {"a": "b"}}}}}}),
        );
        production.until_plane("a", "runs where it was", |status| state(status) == "Ready");
    });
    hub.run("annotate tcp a kamaji.clastix.io/migration-timeout-");
    production.move_to("a", "postgres");
    counter.through(|| production.move_to("a", "default"));
    assert_eq!(postgres.ask(None, "SELECT datname FROM pg_database WHERE datname LIKE 'of%'").unwrap(), "");
    counter.through(|| production.move_to("a", "mariadb"));
    assert_eq!(tenant.names("secrets").len(), 120);
    drop(counter);
    hub.run("delete tcp a");
    assert_eq!(databases(), "of_ab");

    // What was retained comes back, with its keys.
    hub.apply(&in_store("ab", "mariadb"));
    production.settled("ab");
    let server = format!("--server=https://{}", hub.balancer("ab"));
    eventually("the old kubeconfig works", || neighbour.try_run(&format!("get configmap kept {server}")));

    a_table_of_an_early_kine_is_rewritten_and_what_serves_others_is_refused(&production, &mariadb, &postgres);

    hub.run("create namespace going");
    let mut stranded = asleep("c", "postgres");
    stranded["metadata"]["namespace"] = json!("going");
    hub.apply(&stranded);
    until_reason(&production, "c -n going", "Ready", "Sleeping");
    drop(postgres);
    hub.run("delete namespace going --wait=false");
    assert!(until_reason(&production, "c -n going", "Ready", "Deleting").contains("cannot reach DataStore postgres"));
    until(
        "the outage shows",
        || condition(&hub.get("datastore postgres"), "Ready"),
        |ready| text(&ready["reason"]) == "Unreachable",
    );
    neighbour.run(&format!("get configmap kept {server}"));
    hub.run("annotate tcp c -n going slipway.dev/deletion-policy=Retain");
    until("the namespace is gone", || hub.names("namespaces"), |names| !names.contains(&"going".to_owned()));
}
