//! What a plan has left out or assumed, so that nothing is silently ignored.

use std::collections::BTreeMap;

use serde::Serialize;

/// Of each of the two lists. An input can have any number of different kinds and misspellings.
const MOST_REMARKS: usize = 200;

#[derive(Default)]
pub struct Remarks {
    /// By reason and kind.
    skipped: BTreeMap<(String, String), Option<usize>>,
    /// Each with the first object that it is about, and how many more there are.
    notes: BTreeMap<String, (Option<String>, usize)>,
}

#[derive(Serialize)]
pub struct Skipped<'a> {
    pub kind: &'a str,
    /// `None`: it could not be listed.
    pub count: Option<usize>,
    pub reason: &'a str,
}

impl Remarks {
    pub fn skip(&mut self, kind: &str, reason: &str) {
        let mut key = (reason.to_owned(), kind.to_owned());
        if self.skipped.len() >= MOST_REMARKS && !self.skipped.contains_key(&key) {
            key = ("too many to name".to_owned(), "other kinds".to_owned());
        }
        *self.skipped.entry(key).or_default().get_or_insert(0) += 1;
    }

    pub fn unread(&mut self, kind: &str, reason: &str) {
        self.skipped.insert((reason.to_owned(), kind.to_owned()), None);
    }

    pub fn note(&mut self, text: String) {
        self.notes.insert(text, (None, 0));
    }

    /// Objects with the same `text` share one note.
    pub fn note_on(&mut self, object: impl ToString, mut text: String) {
        if self.notes.len() >= MOST_REMARKS && !self.notes.contains_key(&text) {
            text = "there is more to note than is shown".to_owned();
        }
        self.notes.entry(text).and_modify(|(_, more)| *more += 1).or_insert_with(|| (Some(object.to_string()), 0));
    }

    pub fn skipped(&self) -> Vec<Skipped<'_>> {
        self.skipped.iter().map(|((reason, kind), count)| Skipped { kind, count: *count, reason }).collect()
    }

    pub fn notes(&self) -> Vec<String> {
        let line = |(text, about): (&String, &(Option<String>, usize))| match about {
            (None, _) => text.clone(),
            (Some(object), 0) => format!("{object}: {text}"),
            (Some(object), more) => format!("{object} and {more} more: {text}"),
        };
        self.notes.iter().map(line).collect()
    }
}
