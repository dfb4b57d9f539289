//! Finds the one thing in a document that `jsonb` drops.

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use std::collections::HashSet;
use std::fmt;

/// A value in which no object has a key twice.
struct Unambiguous;

impl<'de> Deserialize<'de> for Unambiguous {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($visit:ident($($value:ty)?)),*) => {
        $(fn $visit<E: Error>(self $(, _: $value)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for Unambiguous {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    accept!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self, A::Error> {
        let mut keys = HashSet::new();
        while let Some((key, Self)) = members.next_entry::<String, Self>()? {
            if !keys.insert(key) {
                return Err(Error::custom("a key is repeated"));
            }
        }
        Ok(self)
    }
}

/// Text that is no JSON is left for the server to refuse.
pub(super) fn has_repeated_key(json: &[u8]) -> bool {
    serde_json::from_slice::<Unambiguous>(json).is_err_and(|error| error.is_data())
}

#[cfg(test)]
mod tests {
    use super::has_repeated_key;

    #[test]
    fn a_key_is_repeated_only_within_one_object() {
        assert!(has_repeated_key(br#"[null, {"a": 1.5, "b": {"k": true, "\u006b": -2}}]"#));
        assert!(!has_repeated_key(br#"{"k": {"k": "k"}, "l": [{"k": 1}, {"k": 1}]}"#) && !has_repeated_key(b"{"));
    }
}
