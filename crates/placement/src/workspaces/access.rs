//! Members' rights: a Role and its binding in each namespace of their workspace.

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject};
use kube::api::ObjectMeta;
use kube::{Client, ResourceExt};
use slipway_api::Workspace;
use slipway_api::names::annotation::WORKSPACE;
use slipway_api::names::label::PART_OF;
use slipway_operator::{Cache, Key, Kind, Queue, Selection, Subscription};

const NAME: &str = "slipway-members";
const RBAC: &str = "rbac.authorization.k8s.io";
const MANAGE: [&str; 7] = ["get", "list", "watch", "create", "update", "patch", "delete"];

pub struct Access {
    /// Both are grouped by the key of their Workspace.
    roles: Cache<Role>,
    bindings: Cache<RoleBinding>,
    kubeconfigs: Cache<Secret>,
}

impl Access {
    pub fn new(client: &Client, kubeconfigs: Cache<Secret>) -> Self {
        fn watch<K: Kind<DynamicType = ()>>(client: &Client) -> Cache<K> {
            Cache::start(client, (), Selection { labels: PART_OF, group: owner, ..Selection::default() })
        }
        Self { roles: watch(client), bindings: watch(client), kubeconfigs }
    }

    pub fn follow(&self, queue: &Queue) -> [Subscription; 2] {
        [
            queue.follow(&self.roles, |role| owner(role)?.parse().ok()),
            queue.follow(&self.bindings, |binding| owner(binding)?.parse().ok()),
        ]
    }

    /// Gives the rights that the Workspace calls for in the namespaces of its status, and takes away all others.
    pub async fn grant(&self, key: &Key, workspace: Option<&Workspace>) -> Result<()> {
        self.kubeconfigs.fresh().await?;
        let (mut roles, mut bindings) = (Vec::new(), Vec::new());
        for workspace in workspace.into_iter().filter(|workspace| !subjects(workspace).is_empty()) {
            for (place, namespace) in workspace.namespaces().into_iter().enumerate() {
                let rules = if place == 0 { rules_at_home(workspace) } else { self.rules_elsewhere(&namespace) };
                let metadata = ObjectMeta {
                    name: Some(NAME.to_owned()),
                    namespace: Some(namespace),
                    labels: Some([(PART_OF.to_owned(), "workspace".to_owned())].into()),
                    annotations: Some([(WORKSPACE.to_owned(), key.to_string())].into()),
                    ..ObjectMeta::default()
                };
                let role_ref = RoleRef { api_group: RBAC.into(), kind: "Role".into(), name: NAME.into() };
                bindings.push(RoleBinding {
                    metadata: metadata.clone(),
                    role_ref,
                    subjects: Some(subjects(workspace)),
                });
                roles.push(Role { metadata, rules: Some(rules) });
            }
        }
        keep(&self.roles, key, roles, |had, wanted| had.rules == wanted.rules).await?;
        keep(&self.bindings, key, bindings, |had, wanted| had.subjects == wanted.subjects).await
    }

    /// Such a namespace may have other people's Secrets.
    fn rules_elsewhere(&self, namespace: &str) -> Vec<PolicyRule> {
        let names = Vec::from_iter(self.kubeconfigs.select_in(namespace, |_| true).iter().map(|one| one.name_any()));
        let secrets =
            (!names.is_empty()).then(|| PolicyRule { resource_names: Some(names), ..rule("", "secrets", &["get"]) });
        [rule("slipway.dev", "clusters", &MANAGE)].into_iter().chain(secrets).collect()
    }
}

fn rules_at_home(workspace: &Workspace) -> Vec<PolicyRule> {
    let on_secrets: &[&str] = if workspace.spec.may_attach { &["get", "create", "patch"] } else { &["get"] };
    vec![
        rule("slipway.dev", "clusters", &MANAGE),
        rule("scheduling.kcp.io", "placements", &MANAGE),
        rule("", "events", &["list", "watch"]),
        rule("", "secrets", on_secrets),
    ]
}

fn rule(group: &str, resource: &str, verbs: &[&str]) -> PolicyRule {
    PolicyRule {
        api_groups: Some(vec![group.to_owned()]),
        resources: Some(vec![resource.to_owned()]),
        verbs: verbs.iter().map(|verb| (*verb).to_owned()).collect(),
        ..PolicyRule::default()
    }
}

fn subjects(workspace: &Workspace) -> Vec<Subject> {
    let subject = |(kind, name): (&str, &String)| Subject {
        api_group: Some(RBAC.to_owned()),
        kind: kind.to_owned(),
        name: name.clone(),
        namespace: None,
    };
    let members = &workspace.spec.members;
    let users = members.users.iter().map(|name| ("User", name));
    users.chain(members.groups.iter().map(|name| ("Group", name))).map(subject).collect()
}

fn owner<K: Kind>(object: &K) -> Option<&str> {
    object.annotations().get(WORKSPACE).map(String::as_str)
}

async fn keep<K: Kind>(cache: &Cache<K>, workspace: &Key, wanted: Vec<K>, is_same: fn(&K, &K) -> bool) -> Result<()> {
    cache.fresh().await?;
    let had = cache.group(&workspace.to_string());
    for surplus in had.iter().filter(|had| wanted.iter().all(|one| Key::of(one) != Key::of(&***had))) {
        cache.delete(surplus).await?;
    }
    for one in &wanted {
        if !had.iter().any(|had| Key::of(&**had) == Key::of(one) && is_same(had, one)) {
            cache.apply(one).await?;
        }
    }
    Ok(())
}
