//! Whose the credentials are, and instance profiles.

use serde_json::json;

use crate::error::{Cause, optional};
use crate::protocol::{Listing, tag_list};
use crate::service::Service::{Iam, Sts};
use crate::xml::Element;
use crate::{Aws, Result, Tags};

#[derive(Clone, Debug, PartialEq)]
pub struct InstanceProfile {
    pub name: String,
    pub path: String,
    /// Their names. IAM allows one.
    pub roles: Vec<String>,
}

impl Aws {
    /// The account's ID. Asking needs no permission, so it also tests the credentials.
    pub async fn account(&self) -> Result<String> {
        const ACTION: &str = "GetCallerIdentity";
        self.query(Sts, ACTION, &json!({})).await?.required("Account").map_err(|cause| cause.of(ACTION))
    }

    pub async fn instance_profile(&self, name: &str) -> Result<Option<InstanceProfile>> {
        const ACTION: &str = "GetInstanceProfile";
        let reply = optional(self.query(Iam, ACTION, &json!({"InstanceProfileName": name})).await)?;
        let found = reply.map(|reply| profile(&reply.take("InstanceProfile").unwrap_or_default()));
        found.transpose().map_err(|cause| cause.of(ACTION))
    }

    pub async fn instance_profiles(&self, path_prefix: &str) -> Result<Vec<InstanceProfile>> {
        let listing = Listing { service: Iam, action: "ListInstanceProfiles", items: "InstanceProfiles" };
        let mut profiles = self.list(listing, json!({"PathPrefix": path_prefix, "MaxItems": 1000}), profile).await?;
        // Callers delete what is listed, and some imitations of IAM ignore the prefix.
        profiles.retain(|profile| profile.path.starts_with(path_prefix));
        Ok(profiles)
    }

    pub async fn create_instance_profile(&self, name: &str, path: &str, tags: &Tags) -> Result<()> {
        let input = json!({"InstanceProfileName": name, "Path": path, "Tags": tag_list(tags)});
        self.change(Iam, "CreateInstanceProfile", input).await
    }

    pub async fn add_role(&self, profile: &str, role: &str) -> Result<()> {
        self.change(Iam, "AddRoleToInstanceProfile", json!({"InstanceProfileName": profile, "RoleName": role})).await
    }

    pub async fn remove_role(&self, profile: &str, role: &str) -> Result<()> {
        let input = json!({"InstanceProfileName": profile, "RoleName": role});
        self.change(Iam, "RemoveRoleFromInstanceProfile", input).await
    }

    /// It must have no role.
    pub async fn delete_instance_profile(&self, name: &str) -> Result<()> {
        self.change(Iam, "DeleteInstanceProfile", json!({"InstanceProfileName": name})).await
    }
}

fn profile(item: &Element) -> Result<InstanceProfile, Cause> {
    let roles = item.items("Roles").iter().map(|role| role.text("RoleName")).collect();
    Ok(InstanceProfile { name: item.required("InstanceProfileName")?, path: item.text("Path"), roles })
}
