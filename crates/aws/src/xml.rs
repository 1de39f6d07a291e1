//! A reply in XML, as a tree that is read by paths such as `placement/availabilityZone`.

use std::str::FromStr;

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::Event;

use crate::Tags;
use crate::error::Cause;

const MAX_DEPTH: usize = 32;

#[derive(Debug, Default)]
pub struct Element {
    name: String,
    text: String,
    children: Vec<Element>,
}

impl Element {
    pub fn parse(text: &str) -> Result<Self, Cause> {
        Self::read(text).map_err(|error| Cause::BadReply(format!("it is not XML: {:.200}", error.to_string())))
    }

    fn read(text: &str) -> anyhow::Result<Self> {
        let mut reader = Reader::from_str(text);
        reader.config_mut().expand_empty_elements = true;
        let mut open: Vec<Self> = Vec::new();
        loop {
            match (reader.read_event()?, open.last_mut()) {
                (Event::Start(start), _) => {
                    anyhow::ensure!(open.len() < MAX_DEPTH, "it is nested too deeply");
                    open.push(Self { name: start.local_name().as_ref().to_owned(), ..Self::default() });
                }
                (Event::Text(text), Some(inner)) => inner.text.push_str(&text),
                (Event::CData(text), Some(inner)) => inner.text.push_str(&text),
                (Event::GeneralRef(name), Some(inner)) => inner.text.push_str(&unescape(&format!("&{};", &*name))?),
                (Event::End(_), _) => match (open.pop(), open.last_mut()) {
                    (Some(closed), Some(parent)) => parent.children.push(closed),
                    (root, _) => return Ok(root.unwrap_or_default()),
                },
                (Event::Eof, _) => anyhow::bail!("it ends early"),
                _ => {}
            }
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn take(mut self, name: &str) -> Option<Self> {
        let index = self.children.iter().position(|child| child.name == name)?;
        Some(self.children.swap_remove(index))
    }

    pub fn at(&self, path: &str) -> Option<&Self> {
        path.split('/').try_fold(self, |parent, name| parent.children.iter().find(|child| child.name == name))
    }

    /// The members of a list. An absent list is empty.
    pub fn items(&self, path: &str) -> &[Self] {
        self.at(path).map_or(&[], |list| &list.children)
    }

    /// The children of this name.
    pub fn each(&self, name: &str) -> impl Iterator<Item = &Self> {
        self.children.iter().filter(move |child| child.name == name)
    }

    /// The members of a list of plain values.
    pub fn texts(&self, path: &str) -> Vec<String> {
        self.items(path).iter().map(|item| item.text.clone()).collect()
    }

    /// Empty where absent.
    pub fn text(&self, path: &str) -> String {
        self.optional(path).unwrap_or_default()
    }

    /// `None` where absent, empty or of another type.
    pub fn optional<T: FromStr>(&self, path: &str) -> Option<T> {
        self.at(path).filter(|found| !found.text.is_empty())?.text.parse().ok()
    }

    pub fn required<T: FromStr>(&self, path: &str) -> Result<T, Cause> {
        self.optional(path).ok_or_else(|| Cause::BadReply(format!("it has no valid {path}")))
    }

    /// Of an EC2 resource.
    pub fn tags(&self) -> Tags {
        self.items("tagSet").iter().map(|tag| (tag.text("key"), tag.text("value"))).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn text_is_read_as_it_was_meant() {
        let root =
            Element::parse("<?xml version='1.0'?>\n<r><a><b> x &amp;&#x41; <![CDATA[<]]></b><c/></a></r>").unwrap();
        assert_eq!(root.texts("a"), [" x &A <", ""]);
        assert_eq!(root.optional::<String>("a/c"), None);
        assert!(root.required::<u32>("a/b").is_err());
        assert!(Element::parse(&["<a>".repeat(33), "</a>".repeat(33)].concat()).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_whole_reply_gives_its_text_and_a_cut_one_an_error(text in "[ -~é]{0,20}", cut: prop::sample::Index) {
            let reply = format!("<r><a>{}</a></r>", quick_xml::escape::escape(&text));
            prop_assert_eq!(Element::parse(&reply).unwrap().text("a"), text);
            prop_assert!(Element::parse(&reply[..reply.floor_char_boundary(cut.index(reply.len()))]).is_err());
        }

        #[test]
        fn no_input_panics(text in "(<a>|</a>|<b/>|&|;|#|<!|<\\?|]]>|[ -~é]){0,20}") {
            let _ = Element::parse(&text);
        }
    }
}
