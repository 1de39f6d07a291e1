//! Which workspace, and so which namespace of the management API, a command is about.

use anyhow::{Result, bail};
use clap::Args;
use kube::api::ListParams;
use kube::{Api, Client};
use slipway_api::Workspace;
use slipway_api::workspace::Path;

use crate::connection::Connection;
use crate::{BadInput, cli};

#[derive(Args)]
pub struct Within {
    /// The workspace, by its path or its name [default: that of a member's kubeconfig, or else root]
    #[arg(short, long, value_name = "PATH", value_parser = address)]
    workspace: Option<Address>,
    /// A namespace of the management API, instead of a workspace's home
    #[arg(short, long, value_parser = cli::label, conflicts_with = "workspace")]
    namespace: Option<String>,
}

#[derive(Clone)]
pub enum Address {
    Path(Path),
    Name(String),
}

pub fn address(text: &str) -> Result<Address, String> {
    if text == "root" || text.contains(':') {
        text.parse().map(Address::Path)
    } else {
        cli::label(text).map(Address::Name)
    }
}

impl Within {
    pub fn is_given(&self) -> bool {
        self.workspace.is_some() || self.namespace.is_some()
    }

    /// For a command that otherwise covers all workspaces.
    pub async fn narrowed(&self, connection: &Connection) -> Result<Option<String>> {
        let is_narrowed = self.is_given() || connection.home().is_some_and(|home| home != Path::root().home());
        Ok(Some(self.namespace(connection).await?).filter(|_| is_narrowed))
    }

    pub async fn namespace(&self, connection: &Connection) -> Result<String> {
        match (&self.workspace, &self.namespace) {
            (Some(address), _) => Ok(address.resolve(connection).await?.home()),
            (_, Some(namespace)) => Ok(namespace.clone()),
            _ => Ok(connection.home().unwrap_or_else(|| Path::root().home())),
        }
    }
}

impl Address {
    /// A member can read no Workspace, and is believed.
    pub async fn resolve(&self, connection: &Connection) -> Result<Path> {
        let unknown = |given: String| format!("there is no workspace {given}; see `slipway workspace list`");
        let name = match self {
            Self::Name(name) => name,
            Self::Path(path) => {
                let Some(siblings) = siblings_of(&connection.client, path) else { return Ok(path.clone()) };
                return match siblings.get_metadata_opt(path.name()).await {
                    Ok(None) => bail!(unknown(path.to_string())),
                    Err(kube::Error::Api(status)) if status.is_forbidden() => Ok(path.clone()),
                    found => Ok(found.map(|_| path.clone())?),
                };
            }
        };
        let named = ListParams::default().fields(&format!("metadata.name={name}"));
        let mut paths = match Api::<Workspace>::all(connection.client.clone()).list(&named).await {
            Err(kube::Error::Api(status)) if status.is_forbidden() => {
                let own = connection.home().and_then(|home| Path::of_home(&home)).filter(|own| own.name() == name);
                Vec::from_iter(own.or(Path::root().child(name).ok()))
            }
            listed => listed?.iter().filter_map(|workspace| workspace.path().cloned()).collect(),
        };
        if paths.len() > 1 {
            let all = Vec::from_iter(paths.iter().map(Path::to_string)).join(", ");
            bail!(BadInput(format!("several workspaces are named {name}; give the path of one: {all}")));
        }
        paths.pop().ok_or_else(|| anyhow::Error::msg(unknown(name.clone())))
    }
}

/// Where the Workspace of this path is. Root has none.
pub fn siblings_of(client: &Client, path: &Path) -> Option<Api<Workspace>> {
    Some(Api::namespaced(client.clone(), &path.parent()?.home()))
}
