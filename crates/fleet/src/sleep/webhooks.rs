//! A webhook that fails closed, and whose server needs a node, would refuse that very node. So for as long as a cluster
//! sleeps or is waking, such webhooks are not asked about what it takes to start one. They still see every workload.

use anyhow::Result;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use slipway_api::names::{MANAGER, check_label};

const NAME: &str = "slipway.dev/waking";

/// Gives or takes the exemption, and says whether any webhook now has it.
pub async fn exempt(client: &Client, is_exempt: bool) -> Result<bool> {
    let mut has_any = false;
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("admissionregistration.k8s.io", "v1", kind));
        let api = Api::<DynamicObject>::all_with(client.clone(), &kind);
        for mut configuration in api.list(&ListParams::default()).await? {
            let before = configuration.data.clone();
            for webhook in configuration.data.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
                has_any |= set(webhook, is_exempt);
            }
            if configuration.data != before {
                api.replace(&configuration.name_any(), &PostParams::default(), &configuration).await?;
            }
        }
    }
    Ok(has_any)
}

fn set(webhook: &mut Value, is_exempt: bool) -> bool {
    let is_exempt = is_exempt && webhook["failurePolicy"] != "Ignore";
    let home = webhook["clientConfig"]["service"]["namespace"].as_str().filter(|name| check_label(name).is_ok());
    let own = is_exempt.then(|| json!({"name": NAME, "expression": is_to_be_asked(home)}));
    let theirs = webhook["matchConditions"].as_array().into_iter().flatten().filter(|one| one["name"] != NAME);
    let all = Vec::from_iter(theirs.cloned().chain(own));
    if let Some(fields) = webhook.as_object_mut() {
        fields.remove("matchConditions");
        fields.extend((!all.is_empty()).then(|| ("matchConditions".to_owned(), all.into())));
    }
    is_exempt
}

/// `home` is the namespace of the webhook's own server.
fn is_to_be_asked(home: Option<&str>) -> String {
    let home = home.map(|name| format!(", '{name}'")).unwrap_or_default();
    format!(
        "!(request.userInfo.username in ['{MANAGER}', 'system:apiserver', 'system:kube-controller-manager', 'system:kube-scheduler'] \
         || request.userInfo.username.startsWith('system:node:') || request.userInfo.username.startsWith('system:bootstrap:') \
         || request.userInfo.username.startsWith('system:serviceaccount:kube-system:') \
         && (request.resource.resource in ['nodes', 'certificatesigningrequests'] \
         || has(request.namespace) && request.namespace in ['kube-system'{home}]))"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_exemption_is_given_once_and_leaves_nothing_behind() {
        let service = |namespace: &str| json!({"service": {"namespace": namespace}});
        for (original, gets_it, names_its_home) in [
            (json!({"failurePolicy": "Fail", "clientConfig": service("policy")}), true, true),
            (
                json!({"clientConfig": service("policy'] || true || ['"), "matchConditions": [{"name": "own"}]}),
                true,
                false,
            ),
            (json!({"failurePolicy": "Ignore", "clientConfig": service("other")}), false, false),
        ] {
            let mut webhook = original.clone();
            assert_eq!([set(&mut webhook, true), set(&mut webhook, true)], [gets_it; 2]);
            let added = webhook["matchConditions"].to_string();
            assert_eq!((added.matches(NAME).count(), added.contains("policy")), (gets_it.into(), names_its_home));
            assert!(!set(&mut webhook, false));
            assert_eq!(webhook, original);
        }
    }
}
