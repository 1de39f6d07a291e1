use kube::config::Kubeconfig;
use kube::core::Selector;
use kube::{Client, Config, ResourceExt};
use serde_json::json;
use slipway_api::Placement;
use slipway_api::workspace::Path;
use slipway_e2e::host_or_skip;
use slipway_operator::Selection;
use slipway_placement::Lister;

use super::*;

async fn client_of(kubeconfig: &str) -> Client {
    slipway_programs::tls_provider();
    let config = Config::from_custom_kubeconfig(Kubeconfig::from_yaml(kubeconfig).unwrap(), &Default::default()).await;
    let mut config = config.unwrap();
    config.proxy_url = None;
    config.try_into().unwrap()
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --full`"]
async fn listers_keep_namesakes_apart_over_a_watch_of_all_workspaces_or_of_one() {
    let mut slipway = host_or_skip!();
    slipway.up();
    for line in ["a", "b", "root:a:dev --user ann", "root:b:dev"] {
        slipway.run(&format!("workspace create {line}"));
    }
    let labelled = |(namespace, name, tier): (&str, &str, &str)| {
        let mut object = within(namespace, placement(name, json!({})));
        object["metadata"]["labels"] = json!({"tier": tier});
        object
    };
    let all = [
        ("ws-a--dev", "same", "gold"),
        ("ws-a--dev", "own", "tin"),
        ("ws-b--dev", "same", "tin"),
        ("kube-system", "stray", "tin"),
    ];
    slipway.management().apply(&list(all.map(labelled)));
    let [a, b, absent] = ["root:a:dev", "root:b:dev", "root:c"].map(|path| path.parse::<Path>().unwrap());
    let of_all = Lister::<Placement>::of_all(&client_of(&slipway.run("kubeconfig")).await, Selection::default());
    let of_one = Lister::of_one(&client_of(&slipway.run("workspace kubeconfig root:a:dev --user ann")).await, &a);

    let tin = Selector::from_iter([("tier", "tin")]);
    let names =
        |found: Vec<std::sync::Arc<Placement>>| Vec::from_iter(found.iter().map(|one| one.name_any())).join(" ");
    for (lister, of_tin, sees_b) in [(of_all, "own same", true), (of_one, "own", false)] {
        lister.cache.fresh().await.unwrap();
        assert_eq!(names(lister.list(&tin)), of_tin);
        assert_eq!([lister.workspace(&a).all(), lister.workspace(&a).list(&tin)].map(names), ["own same", "own"]);
        let tier = |path| lister.workspace(path).get("same").ok().map(|found| found.labels()["tier"].clone());
        assert_eq!([tier(&a), tier(&b)], [Some("gold".into()), sees_b.then(|| "tin".into())]);
        assert!(lister.workspace(&absent).all().is_empty());
        let Err(kube::Error::Api(miss)) = lister.workspace(&b).get("own") else { panic!("it is found") };
        assert!(miss.is_not_found() && miss.message == r#"placements.scheduling.kcp.io "own" not found"#);
    }
}
