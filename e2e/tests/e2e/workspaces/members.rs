use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};
use slipway_e2e::api::Api;
use slipway_e2e::{Kubectl, host_or_skip, until};

use super::*;

const HOME: &str = "ws-a--dev";
const MANAGE: &str = "create delete get list patch update watch";
/// Its own, its further one, its parent's, its child's, a namesake's, root's and Slipway's.
const NAMESPACES: [&str; 7] = [HOME, "legacy", "ws-a", "ws-a--dev--sub", "ws-b--dev", "default", "slipway-system"];
/// What Kubernetes lets every user ask about themselves.
const OF_ANYONE: [&str; 3] =
    ["- selfsubjectaccessreviews: create", "- selfsubjectreviews: create", "- selfsubjectrulesreviews: create"];

/// Tries each verb on each kind that the server has. A line has a namespace or `-`, a resource, and the verbs that passed.
fn rights(administrator: &Api, user: &Api) -> BTreeSet<String> {
    let read = |path: &str| serde_json::from_str::<Value>(&administrator.get(path).unwrap()).unwrap();
    let groups = read("/apis")["groups"].as_array().unwrap().clone();
    let groups = groups.iter().map(|group| format!("/apis/{}", text(&group["preferredVersion"]["groupVersion"])));
    let mut lines = BTreeSet::new();
    for base in groups.chain(["/api/v1".to_owned()]) {
        for resource in read(&base)["resources"].as_array().unwrap() {
            let name = text(&resource["name"]);
            let (kind, part) = name.split_at(name.find('/').unwrap_or(name.len()));
            let namespaces = NAMESPACES.into_iter().filter(|_| resource["namespaced"] == true);
            for namespace in namespaces.chain(["-"]) {
                let scope = if namespace == "-" { String::new() } else { format!("/namespaces/{namespace}") };
                let (all, one) = (format!("{base}{scope}/{kind}"), format!("{base}{scope}/{kind}/other{part}"));
                let passes = |verb: &&str| {
                    let (method, path) = match *verb {
                        "list" => ("GET", all.clone()),
                        "watch" => ("GET", format!("{all}?watch=true")),
                        "get" => ("GET", one.clone()),
                        "create" => ("POST", if part.is_empty() { all.clone() } else { one.clone() }),
                        "update" => ("PUT", one.clone()),
                        "patch" => ("PATCH", one.clone()),
                        "delete" => ("DELETE", one.clone()),
                        _ => ("DELETE", format!("{all}?dryRun=All")),
                    };
                    let code = user.status(method, &path);
                    assert_ne!(code, 401);
                    code != 403
                };
                let verbs = Vec::from_iter(resource["verbs"].as_array().unwrap().iter().map(text).filter(passes));
                let sorted = Vec::from_iter(BTreeSet::from_iter(verbs)).join(" ");
                lines.extend((!sorted.is_empty()).then(|| format!("{namespace} {name}: {sorted}")));
            }
        }
    }
    lines
}

#[test]
fn a_member_manages_the_clusters_and_placements_of_one_workspace_and_a_stranger_nothing() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let management = slipway.management();
    for line in
        ["a", "b", "root:a:dev --user ann --user eve --group devs", "root:a:dev:sub", "root:b:dev", "kube-system"]
    {
        slipway.run(&format!("workspace create {line}"));
    }
    management.run("create namespace legacy");
    management.run("create secret generic other -n legacy");
    let issue = |file: &str, who: &str| {
        let kubeconfig = slipway.json(&format!("workspace kubeconfig root:a:dev {who}"));
        fs::write(slipway.path(file), kubeconfig.to_string()).unwrap();
        Api::from_kubeconfig(&kubeconfig)
    };
    let (ann, bob, eve) =
        (issue("ann", "--user ann"), issue("bob", "--user bob --group devs"), issue("eve", "--user eve"));
    let spec = json!({"members": {"users": ["ann"]}, "namespaces": ["legacy", "kube-system", "ws-b--dev"]});
    management.patch("workspace dev -n ws-a", json!({"spec": spec}));
    until_unmet(
        &management,
        "workspace dev -n ws-a",
        "NamespacesJoined",
        "kube-system is reserved; ws-b--dev is reserved",
    );
    until_met(&management, "workspace dev -n ws-a", "Ready");

    let of_member = [
        format!("{HOME} clusters: {MANAGE}"),
        format!("{HOME} events: list watch"),
        format!("{HOME} placements: {MANAGE}"),
        format!("{HOME} secrets: get"),
        format!("legacy clusters: {MANAGE}"),
    ];
    let administrator = Api::from_kubeconfig(&slipway.json("kubeconfig"));
    for (who, api, own) in
        [("a member", &ann, &of_member[..]), ("a group's", &bob, &of_member), ("a stranger", &eve, &[])]
    {
        let expected = BTreeSet::from_iter(own.iter().cloned().chain(OF_ANYONE.map(str::to_owned)));
        assert_eq!(rights(&administrator, api), expected, "{who}");
    }
    assert_eq!(management.get("workspace kube-system")["status"]["namespace"], "ws-kube-system");
    assert_eq!(management.names("rolebindings -A --field-selector metadata.name=slipway-members").len(), 2);

    let as_ann = |line: &str| slipway.attempt_here(&format!("--kubeconfig ann {line}"));
    as_ann("create web").unwrap();
    as_ann("create old -n legacy --asleep").unwrap();
    slipway.run("create web --workspace root:b:dev --asleep");
    assert_eq!(as_ann("list").unwrap().lines().count(), 2);
    assert!(as_ann("describe web -w dev").unwrap().contains("Provider local has not been granted to its workspace"));
    assert!(as_ann("kubectl --cluster web -- get namespaces").unwrap().contains("kube-system"));
    until("she gets its kubeconfig", || as_ann("kubeconfig old -n legacy"), Result::is_ok).unwrap();
    assert!(as_ann("kubeconfig web -w root:b:dev").unwrap_err().1.contains("forbidden"));
    assert!(slipway.attempt("list -w dev").unwrap_err().1.ends_with("root:a:dev, root:b:dev"));
    assert!(slipway.attempt("create web -w root:c").unwrap_err().1.contains("there is no workspace root:c"));
    assert_eq!(slipway.attempt("workspace kubeconfig root:a:dev --user eve").unwrap_err().0, 2);

    let kubectl = Kubectl::new(slipway.program("kubectl"), slipway.path("ann"));
    for change in ["annotate cluster web slipway.dev/hub=x", "annotate cluster web slipway.dev/gateway-port=53"] {
        assert!(kubectl.try_run(change).unwrap_err().contains("only an administrator"), "{change}");
    }
    let refusal = kubectl.try_run(r#"patch cluster web --type=merge -p {"metadata":{"finalizers":null}}"#).unwrap_err();
    assert!(refusal.contains("only an administrator"), "{refusal}");
    kubectl.apply(&list([
        sleeping("host", json!({"providers": ["local"]})),
        cluster("theirs", json!({"kubeconfigSecretRef": {"name": "web-kubeconfig"}})),
    ]));
    until_unmet(&kubectl, "cluster host", "Ready", "may not use Provider local");
    until_unmet(&kubectl, "cluster theirs", "Ready", "may not attach");
    as_ann("sleep web").unwrap();
    as_ann("delete web").unwrap();

    assert!(slipway.attempt("workspace delete a").unwrap_err().1.contains("--with-clusters"));
    assert!(management.try_run("delete workspace a").unwrap_err().contains("it has clusters"));
    slipway.run("workspace delete a --with-clusters");
    assert_eq!(management.names("clusters -A"), ["web"]);
    assert_eq!(management.names("workspaces -A"), ["b", "kube-system", "dev"]);
    assert!(management.names("namespaces").iter().all(|name| !name.starts_with("ws-a")));
    assert_eq!(management.names("secrets,rolebindings -n legacy"), ["other"]);
}
