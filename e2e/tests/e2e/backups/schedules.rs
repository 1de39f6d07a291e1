use std::fs;

use serde_json::{Value, json};
use slipway_e2e::bucket::{self, Bucket};
use slipway_e2e::{host_or_skip, until};
use slipway_host::files::names;

use super::{note, notes, with_file};
use crate::manifests::{condition, list, text};

fn store(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "slipway.dev/v1alpha1", "kind": "BackupStore", "metadata": {"name": name}, "spec": spec})
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn schedules_keep_the_last_backups_in_a_directory_and_in_a_bucket() {
    let mut slipway = host_or_skip!();
    let bucket = Bucket::start(&slipway);
    slipway.up();
    let (team, management, dir) = (slipway.create("team"), slipway.management(), slipway.path("backups"));
    note(&team, "kept");
    let before = notes(&team);
    slipway.run("sleep team");
    let s3 =
        json!({"endpoint": bucket::ENDPOINT, "bucket": bucket::NAME, "prefix": "site", "credentialsSecret": "keys"});
    management
        .attempt("apply --dry-run=server -f -", &[], include_bytes!("../../../../examples/backups.yaml"))
        .unwrap();
    let keys = json!({"AWS_ACCESS_KEY_ID": "any", "AWS_SECRET_ACCESS_KEY": "any", "passphrase": "a passphrase of some length"});
    management.apply(&list([
        store("default", json!({"directory": dir})),
        store("bucket", json!({"s3": s3, "passphraseSecret": "keys"})),
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "slipway-system", "name": "keys"}, "stringData": keys}),
    ]));
    let set = |backups: Value| management.patch("cluster team", json!({"spec": {"backups": backups}}));
    let cluster = || management.get("cluster team");
    set(json!({"schedule": "* * * * *", "keep": 1}));
    until(
        "the mistake shows",
        || condition(&cluster(), "BackedUp"),
        |found| text(&found["message"]).contains("no directory"),
    );

    let folder = dir.join("default/team").join(slipway.id_of("team"));
    fs::create_dir_all(&folder).unwrap();
    ["20200101T000000Z.backup", "notes.txt"].iter().for_each(|name| fs::write(folder.join(name), "").unwrap());
    let next = |after: &str| {
        let location = || text(&cluster()["status"]["lastBackup"]["location"]).to_owned();
        until("there is another backup", location, |location| location != after)
    };
    let first = next("");
    assert_eq!(names(&folder).unwrap(), [first.rsplit('/').next().unwrap(), "notes.txt"]);

    set(json!({"store": "bucket"}));
    let third = next(&next(&first));
    set(json!(null));
    let key = third.strip_prefix("s3://backups/").unwrap();
    assert!(key.starts_with("site/default/team/") && bucket.keys() == [key], "{:?}", bucket.keys());
    assert_eq!(cluster()["status"]["phase"], "Asleep");

    fs::write(slipway.path("fetched"), bucket.get(key)).unwrap();
    fs::write(slipway.path("phrase"), text(&keys["passphrase"])).unwrap();
    slipway.run("delete team");
    with_file(&slipway, "restore team --passphrase-file phrase --from", &slipway.path("fetched")).unwrap();
    assert_eq!(notes(&team), before);
}
