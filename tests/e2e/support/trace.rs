//! Picks facts out of a trace.

use serde_json::Value;

pub fn text(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("expected text, found {value}"))
}

pub fn items(value: &Value) -> &[Value] {
    value
        .as_array()
        .unwrap_or_else(|| panic!("expected a list, found {value}"))
}

/// The one suspect of a failure, which must be exact.
pub fn exact_suspect(failure: &Value) -> &Value {
    assert_eq!(
        failure["attribution"],
        "exact",
        "{:?}",
        suspect_names(failure)
    );
    let [suspect] = items(&failure["suspects"]) else {
        panic!(
            "an exact failure has one suspect: {:?}",
            suspect_names(failure)
        );
    };
    suspect
}

pub fn suspect_names(failure: &Value) -> Vec<&str> {
    items(&failure["suspects"])
        .iter()
        .map(|suspect| text(&suspect["kernel"]["name"]))
        .collect()
}

/// The innermost line of `script` on the Python stack of a launch or a call.
pub fn line_in(holder: &Value, script: &str) -> Option<u64> {
    let frames = items(&holder["python_stack"]);
    frames
        .iter()
        .rfind(|frame| text(&frame["file"]).ends_with(script))?["line"]
        .as_u64()
}

/// The first line of a script in `tests/frameworks/` that contains `part`.
pub fn line_of(script: &str, part: &str) -> Option<u64> {
    let source =
        std::fs::read_to_string(super::repository().join("tests/frameworks").join(script)).unwrap();
    let index = source.lines().position(|line| line.contains(part));
    Some(index.unwrap_or_else(|| panic!("{script} has no line with {part:?}")) as u64 + 1)
}
