//! Each schema language against its specification, and against input that is meant to hurt.

use millrace_registry::{Parsed, SchemaType};

#[test]
fn schemas_of_different_languages_do_not_read_each_other() {
    let avro = Parsed::new(SchemaType::Avro, r#""string""#, &[]).unwrap();
    let json = Parsed::new(SchemaType::Json, "true", &[]).unwrap();
    assert_eq!(json.cannot_read(&avro), ["at /: the two are in different schema languages"]);
}
