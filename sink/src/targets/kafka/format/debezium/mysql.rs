//! Where Debezium's connectors for MySQL and MariaDB go by a column's own type.

use super::field::Field;
use super::options::{Decimals, Options, Times};
use super::types;
use strait_schemas::{ColumnType, Kind};

pub fn field(ty: &ColumnType, options: Options) -> Option<Field> {
    let (name, rest) = ty.native.split_once(['(', ' ']).unwrap_or((&ty.native, ""));
    Some(match (name, ty.kind) {
        ("bit", _) => {
            let length: u32 = rest.trim_end_matches(')').parse().unwrap_or(1);
            types::bits(length, move |value| {
                Some(value.to_string().parse::<u64>().ok()?.to_le_bytes().get(..length.div_ceil(8) as usize)?.into())
            })
        }
        ("bigint", Kind::Decimal { .. }) if options.is_unsigned_precise => {
            types::decimal(Some((20, 0)), Decimals::Precise)
        }
        ("bigint", Kind::Decimal { .. }) => Field::number("int64", |value| value.to_string().parse().ok()),
        ("tinyint", _) if !ty.native.contains("unsigned") => Field::plain("int8"),
        ("year", _) => Field::plain("int32").named("io.debezium.time.Year"),
        ("set", _) => types::labelled("io.debezium.data.EnumSet", ty),
        ("inet4" | "inet6", _) => Field::plain("string"),
        (_, Kind::Time { .. }) if options.times == Times::Adaptive => types::time(6, Times::Adaptive),
        // Geometries and vectors are structures of their own there.
        (_, Kind::Bytes) if !name.ends_with("binary") && !name.ends_with("blob") => return None,
        _ => return types::field(ty, options),
    })
}
