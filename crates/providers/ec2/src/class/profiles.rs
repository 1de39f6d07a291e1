//! Instance profiles. A class that names a role gets a profile that belongs to its cluster.

use anyhow::Result;
use serde_json::json;
use slipway_api::condition::Finding;
use slipway_api::ec2::NodeClass;
use slipway_operator::describe;
use slipway_provider::fingerprint;

use super::checks::not_allowed;
use super::resolve::{Fault, Resolver};
use crate::account::Link;
use crate::tags;

pub async fn of(resolver: &Resolver<'_>, class: &NodeClass) -> Result<Option<String>, Fault> {
    let (link, settings) = (resolver.link, &resolver.link.settings);
    // IAM knows a role by its name alone, so a path before that must not count for what is allowed.
    let role = class.spec.role.as_deref().and_then(|role| role.rsplit('/').next());
    let name = match (role, &class.spec.instance_profile, &settings.default_instance_profile) {
        _ if class.launch_template.is_some() => return Ok(None),
        (Some(role), ..) if !settings.allow.roles.cover(role) => return Err(not_allowed("role", role, "roles").into()),
        (Some(role), ..) => return for_role(resolver, role).await.map(Some),
        (_, Some(name), _) if !settings.allow.instance_profiles.cover(name) => {
            return Err(not_allowed("instanceProfile", name, "instanceProfiles").into());
        }
        (_, Some(name), _) | (.., Some(name)) => name,
        _ => return Err(missing("is not set, and Provider ec2 has no spec.ec2.defaultInstanceProfile")),
    };
    let found = link.aws.instance_profile(name).await?;
    found.map(|profile| Some(profile.name)).ok_or_else(|| missing(&format!("names {name}, which does not exist")))
}

fn missing(cause: &str) -> Fault {
    Finding::no("InstanceProfileNotFound", format!("spec.instanceProfile {cause}")).into()
}

async fn for_role(resolver: &Resolver<'_>, role: &str) -> Result<String, Fault> {
    let Resolver { ec2, link, cluster_id, .. } = resolver;
    let name = format!("slipway_{cluster_id}_{}", fingerprint(json!([link.installation, role])));
    if !resolver.may_write {
        return Ok(name);
    }
    let profile = link.aws.instance_profile(&name).await?;
    if profile.is_none() {
        let record = async {
            ec2.link_for(cluster_id).await?;
            ec2.records()
                .await?
                .change_tenancy(cluster_id, link, |tenancy, _| {
                    (tenancy.has_profiles, tenancy.is_attached) = (true, resolver.cluster.spec.is_attached());
                    Ok(())
                })
                .await
        };
        record.await.map_err(|error| Fault::passing(describe(&error)))?;
        link.aws.create_instance_profile(&name, &path(link, cluster_id), &tags::of_cluster(link, cluster_id)).await?;
    }
    if profile.is_none_or(|profile| profile.roles.is_empty()) {
        link.aws.add_role(&name, role).await?;
    }
    Ok(name)
}

pub async fn remove_all(link: &Link, cluster_id: &str) -> Result<()> {
    for profile in link.aws.instance_profiles(&path(link, cluster_id)).await? {
        for role in &profile.roles {
            link.aws.remove_role(&profile.name, role).await?;
        }
        link.aws.delete_instance_profile(&profile.name).await?;
    }
    Ok(())
}

fn path(link: &Link, cluster_id: &str) -> String {
    format!("/slipway/{}/{cluster_id}/", link.installation)
}
