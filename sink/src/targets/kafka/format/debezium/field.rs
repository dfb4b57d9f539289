//! A column as Kafka Connect describes it, with what writes its values.

use crate::targets::kafka::format::plain;
use crate::targets::kafka::format::style::Writer;
use serde_json::{Map, Value as Json, json};
use strait_schemas::{Misfit, Value};

/// For a value such as a zero date, which Debezium would turn into NULL or into another value.
pub const NO_FORM: Misfit = Misfit::Other("Debezium's type has no such value");

pub struct Field {
    ty: &'static str,
    /// The members that come before `optional`, and those that come after it. Connect writes them in that order.
    structure: Map<String, Json>,
    meaning: Map<String, Json>,
    pub writer: Writer,
}

impl Field {
    pub fn new(
        ty: &'static str,
        writer: impl Fn(&Value, &mut Vec<u8>) -> Result<(), Misfit> + Send + Sync + 'static,
    ) -> Self {
        Self { ty, structure: Map::new(), meaning: Map::new(), writer: Box::new(writer) }
    }

    /// One whose values are written as the plain format has them.
    pub fn plain(ty: &'static str) -> Self {
        Self::new(ty, |value, out| {
            plain::write_value(value, out);
            Ok(())
        })
    }

    /// One whose values are whole numbers.
    pub fn number(ty: &'static str, number: impl Fn(&Value) -> Option<i64> + Send + Sync + 'static) -> Self {
        Self::new(ty, move |value, out| number(value).map(|number| Value::Int(number).write_text(out)).ok_or(NO_FORM))
    }

    #[must_use]
    pub fn named(self, name: &str) -> Self {
        self.meaning("name", json!(name)).meaning("version", json!(1))
    }

    #[must_use]
    pub fn meaning(mut self, member: &str, value: Json) -> Self {
        self.meaning.insert(member.into(), value);
        self
    }

    #[must_use]
    pub fn structure(mut self, member: &str, value: Json) -> Self {
        self.structure.insert(member.into(), value);
        self
    }

    pub fn schema(&self, is_optional: bool, name: Option<&str>) -> Json {
        let mut schema = Map::from_iter([("type".into(), json!(self.ty))]);
        schema.extend(self.structure.clone());
        schema.insert("optional".into(), json!(is_optional));
        schema.extend(self.meaning.clone());
        schema.extend(name.map(|name| ("field".into(), json!(name))));
        schema.into()
    }
}

/// The text of a value that the source gives in its own form.
pub fn text_of(value: &Value) -> Option<&str> {
    if let Value::Text(text) | Value::Special(text) | Value::Decimal(text) = value {
        Some(Value::checked_text(text))
    } else {
        None
    }
}
