//! The JSON Schema of a trace, generated from its records.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::{Value, json};

use super::{FORMAT, Trace};

/// What every trace of this format has. The rest is optional, so that fields can be added.
const REQUIRED: &[(&str, &[&str])] = &[
    (
        "Failure",
        &[
            "error",
            "api",
            "call",
            "attribution",
            "suspects",
            "diagnosis",
        ],
    ),
    ("ErrorCode", &["code", "name"]),
    ("Call", &["python_stack", "native_stack"]),
    ("PythonFrame", &["file", "line", "function"]),
    (
        "Launch",
        &[
            "kernel",
            "grid",
            "block",
            "shared_bytes",
            "stream",
            "device",
            "python_stack",
        ],
    ),
    ("Kernel", &["name", "mangled", "library", "targets"]),
    (
        "Diagnosis",
        &["cause", "certainty", "summary", "evidence", "fix"],
    ),
    ("Evidence", &["label", "text"]),
    ("CallRecord", &["time_us", "thread", "api", "result"]),
    ("Process", &["pid", "host"]),
];

const PATTERNS: &[(&str, &str)] = &[
    ("Target", "^(sm|compute)_[0-9]+[af]?$"),
    ("Capability", "^sm_[0-9]+$"),
    ("Version", "^[0-9]+\\.[0-9]+$"),
];

pub fn generate() -> Value {
    // The defaults only say that a reader copes with an absent field.
    let without_defaults = RecursiveTransform(|schema: &mut Schema| drop(schema.remove("default")));
    let generator = SchemaSettings::draft2020_12()
        .with_transform(without_defaults)
        .into_generator();
    let mut schema = generator.into_root_schema_for::<Trace>().to_value();

    schema["title"] = json!("cudatrace trace");
    schema["required"] = json!(["format", "failures"]);
    schema["properties"]["format"] = json!({"type": "integer", "const": FORMAT});
    let records = &mut schema["$defs"];
    for (record, fields) in REQUIRED {
        records[record]["required"] = json!(fields);
    }
    for (record, pattern) in PATTERNS {
        records[record]["pattern"] = json!(pattern);
    }
    records["Failure"]["if"] = json!({"properties": {"attribution": {"const": "exact"}}});
    records["Failure"]["then"] =
        json!({"properties": {"suspects": {"minItems": 1, "maxItems": 1}}});
    schema
}

/// As `cudatrace schema` prints it.
pub fn text() -> String {
    format!("{:#}\n", generate())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_published_schema_is_the_generated_one() {
        let published = include_str!("../../docs/trace.schema.json");
        assert!(
            published == text(),
            "run `cudatrace schema > docs/trace.schema.json`"
        );
    }

    #[test]
    fn the_tables_name_real_records_and_fields() {
        let records = &generate()["$defs"];
        for (record, fields) in REQUIRED {
            for field in *fields {
                assert!(
                    records[record]["properties"][field].is_object(),
                    "{record}.{field}"
                );
            }
        }
        for (record, _) in PATTERNS {
            assert_eq!(records[record]["type"], "string", "{record}");
        }
    }
}
