//! Windows: one PowerShell block, with the user's text and then a call to the image's bootstrap script.

use crate::{BadUserData, Eks, Node, Result, kubelet};

const FORMAT: &str = "Windows";
const SCRIPT: &str = r#""$env:ProgramFiles\Amazon\EKS\Start-EKSBootstrap.ps1""#;

pub fn render(cluster: &Eks, node: &Node, own: &str) -> Result<String> {
    node.refuse_raid0(FORMAT)?;
    // The launch agent knows no way to escape it.
    if own.to_ascii_lowercase().contains("</powershell") {
        return Err(BadUserData::unreadable("PowerShell", "it goes inside <powershell> tags, so it cannot have any"));
    }
    let dns_address = kubelet::first_dns_address(node).or(cluster.dns_address()?);
    let arguments = [
        ("EKSClusterName", cluster.name.clone()),
        ("APIServerEndpoint", cluster.endpoint.clone()),
        ("Base64ClusterCA", cluster.authority_base64.clone()),
        ("KubeletExtraArgs", kubelet::flags(FORMAT, node)?),
        ("DNSClusterIP", dns_address.map(|address| address.to_string()).unwrap_or_default()),
    ];
    let given = arguments.iter().filter(|(_, value)| !value.is_empty());
    let arguments: String = given.map(|(name, value)| format!(" -{name} '{value}'")).collect();
    // The blank line ends a last line of theirs that a backtick would continue.
    let own = if own.is_empty() { String::new() } else { format!("{}\n\n", own.trim_end()) };
    Ok(format!("<powershell>\n{own}& {SCRIPT}{arguments}\n</powershell>\n"))
}
