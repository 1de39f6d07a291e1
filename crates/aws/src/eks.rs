//! What a node must know of the EKS cluster that it joins.

use serde_json::Value;

use crate::error::Cause;
use crate::protocol::from_json;
use crate::send::Call;
use crate::service::Service::Eks;
use crate::{Aws, Result};

const ACTION: &str = "DescribeCluster";

#[derive(Clone, Debug, PartialEq)]
pub struct EksCluster {
    pub name: String,
    pub endpoint: String,
    pub authority_base64: String,
    /// IPv4 or IPv6.
    pub service_range: Option<String>,
    /// Such as `1.34`.
    pub version: String,
}

impl Aws {
    pub async fn cluster(&self, name: &str) -> Result<EksCluster> {
        let call = Call { service: Eks, action: ACTION, path: &["clusters", name], headers: &[], body: None };
        let reply: Value = from_json(ACTION, &self.send(call).await?)?;
        let optional = |path: &str| Some(reply["cluster"].pointer(path)?.as_str()?.to_owned());
        // One that is still being created has no endpoint.
        let required =
            |path| optional(path).ok_or_else(|| Cause::BadReply(format!("it has no cluster{path}")).of(ACTION));
        Ok(EksCluster {
            name: required("/name")?,
            endpoint: required("/endpoint")?,
            authority_base64: required("/certificateAuthority/data")?,
            service_range: optional("/kubernetesNetworkConfig/serviceIpv4Cidr")
                .or_else(|| optional("/kubernetesNetworkConfig/serviceIpv6Cidr")),
            version: required("/version")?,
        })
    }
}
