//! Aliases the names of a private model's parts.

use serde_json::{Map, Value};

use super::text::Scrubber;

/// What the frameworks' own functions call their tensors.
const PUBLIC_TENSORS: &[&str] = &[
    "bias",
    "index",
    "input",
    "label",
    "self.bias",
    "self.weight",
    "target",
    "weight",
    "x",
];

/// `record` stands under `key` in the trace.
pub fn alias_private(key: &str, record: &mut Map<String, Value>, scrubber: &mut Scrubber) {
    let is_set = |field| {
        record
            .get(field)
            .is_some_and(|it| it.is_object() || it == true)
    };
    // Only the frameworks' own operations have a bound.
    let (is_public_class, is_public_operation) = (is_set("is_framework_class"), is_set("bound"));
    for (field, value) in record {
        let Some(name) = value.as_str().filter(|name| !name.is_empty()) else {
            continue;
        };
        let kind = match (key, field.as_str()) {
            ("model", "module_path") => "module",
            ("model", "module_class") if !is_public_class => "class",
            ("model", "operation") if !is_public_operation => "function",
            ("tensors", "name") if !PUBLIC_TENSORS.contains(&name) => "tensor",
            // PyTorch's own nodes are recorded without their namespace.
            ("suspects", "autograd_node") if name.contains([':', '<']) => "node",
            _ => continue,
        };
        let alias = scrubber.identity.alias(kind, name);
        // Sentences quote only the path, and only whole.
        if kind == "module" {
            scrubber.learn_word(name, &alias);
        }
        *value = alias.into();
    }
}
