//! Objects by namespace and name, and by the groups that they are in.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use smol_str::SmolStr;

use crate::Key;

pub(crate) struct Index<K> {
    /// Hashed, so that finding one takes no longer among many. Short names are inline, which saves a cache miss for each.
    namespaces: HashMap<SmolStr, BTreeMap<SmolStr, Arc<K>>>,
    groups: BTreeSet<(String, Key)>,
    group: fn(&K) -> Option<&str>,
    tags: fn(&K) -> Vec<String>,
}

impl<K> Index<K> {
    pub fn new(group: fn(&K) -> Option<&str>, tags: fn(&K) -> Vec<String>) -> Self {
        Self { namespaces: HashMap::new(), groups: BTreeSet::new(), group, tags }
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<&Arc<K>> {
        self.namespaces.get(namespace)?.get(name)
    }

    /// In order of namespace and name.
    pub fn all(&self) -> impl Iterator<Item = &Arc<K>> {
        let mut namespaces = Vec::from_iter(&self.namespaces);
        namespaces.sort_unstable_by_key(|(name, _)| *name);
        namespaces.into_iter().flat_map(|(_, objects)| objects.values())
    }

    pub fn within(&self, namespace: &str) -> impl Iterator<Item = &Arc<K>> {
        self.namespaces.get(namespace).into_iter().flat_map(BTreeMap::values)
    }

    pub fn group(&self, name: &str) -> impl Iterator<Item = &Arc<K>> {
        let members = self.groups.range((name.to_owned(), Key::global(""))..).take_while(move |(own, _)| own == name);
        members.filter_map(|(_, key)| self.get(&key.namespace, &key.name))
    }

    /// Returns what was there before.
    pub fn set(&mut self, key: Key, new: Option<Arc<K>>) -> Option<Arc<K>> {
        let objects = self.namespaces.entry(SmolStr::new(&key.namespace)).or_default();
        let old = match &new {
            Some(object) => objects.insert(SmolStr::new(&key.name), object.clone()),
            None => objects.remove(&*key.name),
        };
        if objects.is_empty() {
            self.namespaces.remove(&*key.namespace);
        }
        for group in self.groups_of(old.as_deref()) {
            self.groups.remove(&(group, key.clone()));
        }
        self.groups.extend(self.groups_of(new.as_deref()).into_iter().map(|group| (group, key.clone())));
        old
    }

    fn groups_of(&self, object: Option<&K>) -> Vec<String> {
        let mut groups = object.map(self.tags).unwrap_or_default();
        groups.extend(object.and_then(self.group).map(str::to_owned));
        groups
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_is_only_in_its_namespace_and_in_the_groups_that_it_has_now() {
        let tags = |text: &String| text.split('#').skip(1).map(str::to_owned).collect();
        let mut index: Index<String> = Index::new(|text| text.strip_prefix("in "), tags);
        let first = [("n", "a", "in x"), ("m", "a", "in x"), ("o", "c", "in y"), ("n", "a", "#y#z"), ("n", "b", "#y")];
        for (namespace, name, text) in first {
            index.set(Key::new(namespace, name), Some(Arc::new(text.to_owned())));
        }
        index.set(Key::new("o", "c"), None);
        let texts = |found: Vec<&Arc<String>>| Vec::from_iter(found.iter().map(|text| text.as_str())).join(", ");
        assert_eq!(["x", "y", "z"].map(|name| texts(index.group(name).collect())), ["in x", "#y#z, #y", "#y#z"]);
        assert_eq!(texts(index.all().collect()), "in x, #y#z, #y");
        assert_eq!((texts(index.within("m").collect()).as_str(), index.namespaces.len()), ("in x", 2));
    }
}
