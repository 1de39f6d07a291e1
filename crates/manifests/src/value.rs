//! Builds a JSON value within the limits on one object, which a few aliases could otherwise make huge.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::{MAX_DEPTH, sink};

#[derive(Clone, Copy, Default)]
pub struct Bounded {
    depth: usize,
}

impl<'de> DeserializeSeed<'de> for Bounded {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        if self.depth >= MAX_DEPTH {
            return Err(Error::custom(format!("it is nested more than {MAX_DEPTH} deep, the limit")));
        }
        let value = deserializer.deserialize_any(Self { depth: self.depth + 1 })?;
        sink::count_value(value.as_str().map_or(0, str::len)).map_err(Error::custom)?;
        Ok(value)
    }
}

impl<'de> Visitor<'de> for Bounded {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    /// As for kubectl, 3.0 is 3.
    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(if value.fract() == 0.0 && value.abs() < 1e15 { (value as i64).into() } else { value.into() })
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_string<E>(self, value: String) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some(key) = fields.next_key()? {
            insert(&mut object, key, fields.next_value_seed(self)?)?;
        }
        Ok(object.into())
    }
}

pub fn insert<E: Error>(object: &mut Map<String, Value>, key: String, value: Value) -> Result<(), E> {
    if object.contains_key(&key) {
        return Err(E::custom(format!("the key {key:?} is given twice")));
    }
    sink::count_value(key.len()).map_err(E::custom)?;
    object.insert(key, value);
    Ok(())
}
