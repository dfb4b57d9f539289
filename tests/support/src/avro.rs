//! Reads Avro with Apache's own library, as a check on what Strait writes.

use apache_avro::Schema;
use apache_avro::rabin::Rabin;
use apache_avro::reader::datum::GenericDatumReader;
use serde_json::Value;

/// Takes one datum from the front of `bytes`.
pub fn read_avro(schema: &str, bytes: &mut &[u8]) -> Value {
    let schema = Schema::parse_str(schema).unwrap();
    GenericDatumReader::builder(&schema).build().unwrap().read_value(bytes).unwrap().try_into().unwrap()
}

pub fn avro_fingerprint(schema: &str) -> i64 {
    i64::from_le_bytes(Schema::parse_str(schema).unwrap().fingerprint::<Rabin>().bytes.try_into().unwrap())
}
