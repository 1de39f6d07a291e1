//! Where a workspace is in the tree, and the namespace that follows from that.

use std::fmt;
use std::str::FromStr;

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use crate::names::check_label;

const ROOT: &str = "root";
const ROOT_HOME: &str = "default";
const PLAIN: &str = "ws-";
const HASHED: &str = "wsh-";
/// Levels below root.
const DEEPEST: usize = 8;

/// Such as `root:org:team`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Path(String);

impl Path {
    pub fn root() -> Self {
        Self(ROOT.to_owned())
    }

    pub fn is_root(&self) -> bool {
        self.0 == ROOT
    }

    pub fn name(&self) -> &str {
        self.0.rsplit(':').next().unwrap_or_default()
    }

    pub fn child(&self, name: &str) -> Result<Self, String> {
        format!("{self}:{name}").parse()
    }

    pub fn parent(&self) -> Option<Self> {
        self.0.rsplit_once(':').map(|(parent, _)| Self(parent.to_owned()))
    }

    /// Itself, and then each ancestor up to root.
    pub fn lineage(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }

    /// Whether `other` is this workspace, or one below it.
    pub fn contains(&self, other: &Self) -> bool {
        other.0.strip_prefix(&self.0).is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
    }

    /// Its own namespace. It follows from the path, so that manifests can name it and members need to read nothing.
    pub fn home(&self) -> String {
        let Some((_, below_root)) = self.0.split_once(':') else { return ROOT_HOME.to_owned() };
        let plain = [PLAIN, &below_root.replace(':', "--")].concat();
        if plain.len() <= 63 && !below_root.contains("--") {
            return plain;
        }
        let hash = hex::encode(&digest(&SHA256, self.0.as_bytes()).as_ref()[..10]);
        format!("{HASHED}{:.38}-{hash}", self.name())
    }

    /// The workspace that would have this home, where the name tells.
    pub fn of_home(namespace: &str) -> Option<Self> {
        match namespace.strip_prefix(PLAIN) {
            Some(below_root) => format!("{ROOT}:{}", below_root.replace("--", ":")).parse().ok(),
            None => (namespace == ROOT_HOME).then(Self::root),
        }
    }

    pub fn could_be_home(namespace: &str) -> bool {
        namespace == ROOT_HOME || namespace.starts_with(PLAIN) || namespace.starts_with(HASHED)
    }
}

impl FromStr for Path {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut names = text.split(':');
        if names.next() != Some(ROOT) {
            return Err("a path starts with root, as in root:org:team".to_owned());
        }
        if names.clone().count() > DEEPEST {
            return Err(format!("workspaces nest at most {DEEPEST} deep"));
        }
        names.try_for_each(|name| check_label(name).map_err(|fault| format!("the name {name:?}: {fault}")))?;
        Ok(Self(text.to_owned()))
    }
}

impl TryFrom<String> for Path {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Path> for String {
    fn from(path: Path) -> Self {
        path.0
    }
}

impl fmt::Display for Path {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn path(text: &str) -> Path {
        text.parse().unwrap()
    }

    #[test]
    fn a_bad_path_is_refused_with_its_cause() {
        for (text, cause) in [
            ("", "starts"),
            ("org:a", "starts"),
            ("root:", "empty"),
            ("root:A", "'A'"),
            ("root:a:a:a:a:a:a:a:a:a", "8"),
        ] {
            assert!(text.parse::<Path>().unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn a_workspace_contains_only_itself_and_its_descendants() {
        let contained = ["root:a", "root:a:b", "root:ab", "root"].map(|other| path("root:a").contains(&path(other)));
        assert_eq!(contained, [true, true, false, false]);
    }

    #[test]
    fn no_two_workspaces_have_the_same_home() {
        assert_eq!(["root", "root:a:dev"].map(|text| path(text).home()), ["default", "ws-a--dev"]);
        let (long, dashed) = ("a".repeat(63), format!("{}-a", "a".repeat(37)));
        let names = ["a", "b", "a-b", "a--b", "a---b", "kube-system", "default", &long, &long[..30], &dashed];
        let (mut level, mut homes) = (vec![Path::root()], BTreeMap::new());
        for _ in 0..3 {
            level = Vec::from_iter(level.iter().flat_map(|parent| names.map(|name| parent.child(name).unwrap())));
            for path in &level {
                let home = path.home();
                assert!(check_label(&home).is_ok() && Path::could_be_home(&home), "{home}");
                assert!(Path::of_home(&home).is_none_or(|back| back == *path), "{path}");
                assert_eq!(homes.insert(home, path.clone()), None, "{path}");
            }
        }
    }
}
