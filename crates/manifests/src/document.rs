//! One document: an object, or a list whose items are sent on as they are parsed.

use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::value::{self, Bounded};
use crate::{Spool, sink};

const TYPE_FIELDS: [&str; 2] = ["apiVersion", "kind"];

/// Deserialising one sends its objects to the sink.
pub struct Document;

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        sink::start_document();
        deserializer.deserialize_any(Self)?;
        sink::end_object();
        Ok(Self)
    }
}

impl<'de> Visitor<'de> for Document {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a Kubernetes object")
    }

    /// The default would quote the text, which is all of a file that is no YAML.
    fn visit_str<E: Error>(self, _: &str) -> Result<(), E> {
        Err(E::custom(sink::refuse(None, "it is plain text, not a Kubernetes object in YAML or JSON")))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<(), A::Error> {
        let list = Map::new();
        let waiting = Items { list: &list }.visit_seq(items)?;
        send_waiting(waiting, &list).map_err(Error::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let (mut object, mut items) = (Map::new(), None);
        while let Some(key) = fields.next_key::<String>()? {
            let may_be_list = object.get("kind").and_then(Value::as_str).is_none_or(|kind| kind.ends_with("List"));
            if key == "items" && may_be_list && items.is_none() {
                items = Some(fields.next_value_seed(Items { list: &object })?);
            } else {
                value::insert(&mut object, key, fields.next_value_seed(Bounded::default())?)?;
            }
        }
        match items {
            Some(waiting) => send_waiting(waiting, &object),
            None if object.is_empty() => Ok(()),
            None => sink::send(object.into(), None),
        }
        .map_err(Error::custom)
    }
}

/// The items of a list, of whose other fields `list` has those that came first.
struct Items<'a> {
    list: &'a Map<String, Value>,
}

/// Items that do not say their kind, while the list has not said its own: with sorted keys, `kind` follows `items`.
type Waiting = Option<Spool<(usize, Value)>>;

impl<'de> DeserializeSeed<'de> for Items<'_> {
    type Value = Waiting;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Waiting, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Items<'_> {
    type Value = Waiting;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of Kubernetes objects")
    }

    fn visit_unit<E>(self) -> Result<Waiting, E> {
        Ok(None)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Waiting, A::Error> {
        let mut waiting = None;
        for index in 0.. {
            let Some(item) = items.next_element_seed(Bounded::default())? else { break };
            sink::end_object();
            let is_typed = TYPE_FIELDS.iter().all(|key| item.get(key).is_some() || self.list.contains_key(*key));
            if waiting.is_none() && (is_typed || !item.is_object()) {
                send_item(item, index, self.list).map_err(Error::custom)?;
            } else {
                waiting.get_or_insert_with(Spool::default).push(&(index, item)).map_err(Error::custom)?;
            }
        }
        Ok(waiting)
    }
}

fn send_waiting(waiting: Waiting, list: &Map<String, Value>) -> Result<(), String> {
    let Some(waiting) = waiting else { return Ok(()) };
    for entry in waiting.replay().map_err(|error| error.to_string())? {
        let (index, item) = entry.map_err(|error| error.to_string())?;
        send_item(item, index, list)?;
    }
    Ok(())
}

fn send_item(item: Value, index: usize, list: &Map<String, Value>) -> Result<(), String> {
    let mut object = match item {
        Value::Object(object) => object,
        Value::Null => return Ok(()),
        _ => return Err(sink::refuse(Some(index), "it is not a Kubernetes object")),
    };
    let list_kind = list.get("kind").and_then(Value::as_str);
    if let Some(kind) = list_kind.and_then(|kind| kind.strip_suffix("List")).filter(|kind| !kind.is_empty()) {
        object.entry("kind").or_insert_with(|| kind.into());
        object.entry("apiVersion").or_insert_with(|| list.get("apiVersion").cloned().unwrap_or_default());
    }
    let is_list = object.get("kind").and_then(Value::as_str).is_some_and(|kind| kind.ends_with("List"));
    match object.get_mut("items").and_then(Value::as_array_mut).filter(|_| is_list).map(std::mem::take) {
        Some(inner) => inner.into_iter().try_for_each(|item| send_item(item, index, &object)),
        None => sink::send(object.into(), Some(index)),
    }
}
