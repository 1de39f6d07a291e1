//! What a machine is told at its first boot, so that it joins a cluster, merged with the user's own user data.
//!
//! The same input always gives the same text. What goes into a script passes through several parsers on the machine,
//! not all of which can be quoted for, so it is first held to characters that mean nothing to any of them.

mod al2;
mod al2023;
mod bottlerocket;
mod eks;
mod hosted;
mod kubelet;
mod mime;
mod node;
mod text;
mod windows;

pub use eks::{Eks, Format};
pub use hosted::Hosted;
pub use node::{Node, Taint};

/// EC2's limit, which counts the text before it is encoded.
pub const MAX_BYTES: usize = 16_384;
/// Merging drops comments and carriage returns, so a text that is somewhat over the limit may yet fit.
const MAX_OWN_BYTES: usize = 4 * MAX_BYTES;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadUserData {
    /// The cause never quotes a line of it, since it may hold secrets.
    #[error("userData is not valid {syntax}: {cause}")]
    Unreadable { syntax: &'static str, cause: String },
    #[error("{field}: {cause}")]
    Setting { field: String, cause: String },
    #[error("userData comes to {bytes} bytes, {own_bytes} of them the node class's own, and the limit is {MAX_BYTES}")]
    TooLarge { bytes: usize, own_bytes: usize },
}

impl BadUserData {
    fn unreadable(syntax: &'static str, cause: impl Into<String>) -> Self {
        Self::Unreadable { syntax, cause: cause.into() }
    }

    fn setting(field: impl Into<String>, cause: impl Into<String>) -> Self {
        Self::Setting { field: field.into(), cause: cause.into() }
    }
}

type Result<T, E = BadUserData> = std::result::Result<T, E>;

/// For a machine of an EKS cluster. `own` is the node class's `userData`.
pub fn for_eks(format: Format, cluster: &Eks, node: &Node, own: Option<&str>) -> Result<String, BadUserData> {
    let render = match format {
        Format::Al2 => al2::render,
        Format::Al2023 => al2023::render,
        Format::Bottlerocket => bottlerocket::render,
        Format::Windows => windows::render,
        Format::Custom => return within_limit(own, |own| Ok(own.to_owned())),
    };
    cluster.check()?;
    within_limit(own, |own| render(cluster, &node.for_kubelet()?, &text::tidy(own)))
}

/// For any number of machines of a hosted cluster. It holds the bootstrap token, so it is a secret.
pub fn for_hosted(cluster: &Hosted, node: &Node, own: Option<&str>) -> Result<String, BadUserData> {
    cluster.check()?;
    within_limit(own, |own| hosted::render(cluster, &node.for_kubelet()?, &text::tidy(own)))
}

/// For one machine of a hosted cluster, whose Node is to be called `name`. It is a single `#cloud-config`, and a secret.
pub fn for_hosted_machine(cluster: &Hosted, name: &str, node: &Node, own: Option<&str>) -> Result<String, BadUserData> {
    cluster.check()?;
    within_limit(own, |own| hosted::render_single(cluster, name, &node.for_kubelet()?, &text::tidy(own)))
}

fn within_limit(own: Option<&str>, render: impl FnOnce(&str) -> Result<String>) -> Result<String> {
    let own = own.unwrap_or_default();
    let too_large = |bytes| BadUserData::TooLarge { bytes, own_bytes: own.len() };
    if own.len() > MAX_OWN_BYTES {
        return Err(too_large(own.len()));
    }
    let whole = render(own)?;
    if whole.len() > MAX_BYTES { Err(too_large(whole.len())) } else { Ok(whole) }
}
