//! The pages, as functions of objects.

mod cluster;
mod fleet;
mod nodes;
mod parts;
mod pending;
mod rack;
mod savings;
mod sites;
mod timeline;

use maud::{Markup, html};
use slipway_api::names::check_label;
use slipway_operator::Key;

pub use self::cluster::page as cluster;
use self::fleet::Filter;
pub use self::fleet::page as fleet;
pub use self::parts::notice;
pub use self::rack::page as rack;
pub use self::sites::page as sites;

pub struct Page {
    pub title: String,
    pub body: Markup,
}

pub enum Address {
    Fleet(Filter),
    Cluster(Key),
    Rack,
    Sites,
}

impl Address {
    pub fn parse(path: &str, query: &str) -> Option<Self> {
        match Vec::from_iter(path.strip_prefix('/')?.split('/'))[..] {
            [""] => Some(Self::Fleet(Filter::parse(query))),
            ["rack"] => Some(Self::Rack),
            ["sites"] => Some(Self::Sites),
            ["clusters", namespace, name] => {
                check_label(namespace).and(check_label(name)).ok().map(|()| Self::Cluster(Key::new(namespace, name)))
            }
            _ => None,
        }
    }

    pub fn cluster(&self) -> Option<&Key> {
        if let Self::Cluster(key) = self { Some(key) } else { None }
    }
}

pub fn link_to(cluster: &Key) -> String {
    format!("/clusters/{cluster}")
}

pub fn no_cluster(key: &Key) -> Page {
    let advice = html! { "It has been deleted, or is not yours to see. " a href="/" { "Back to the clusters" } };
    Page {
        title: key.name.clone(),
        body: html! { h1 { (key.name) } (parts::empty("There is no such cluster", advice)) },
    }
}

pub fn forbidden(title: &str, what: &str) -> Page {
    let cause = html! { "The console has the rights of your kubeconfig, which may not list " (what) "." };
    Page {
        title: title.to_owned(),
        body: html! { h1 { (title) } (parts::empty("Only administrators see this", cause)) },
    }
}
