//! The JSON Schema with which editors complete and check workflow files.

use serde_json::{Map, Value, json};

use super::keys::{self, Key, Shape};
use super::{MAX_CELLS, MAX_ITEMS, MAX_SERVICES, MAX_STEPS};

/// The text of `docs/reference/workflow.schema.json`.
pub fn json_schema() -> String {
    let mut schema = object(keys::WORKFLOW);
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["title"] = json!("knotless workflow");
    schema["required"] = json!(["on"]);
    // Another crate in the build may turn on serde_json's `preserve_order`.
    schema.sort_all_objects();
    format!("{schema:#}\n")
}

fn object(keys: &[Key]) -> Value {
    let property = |key: &Key| {
        let mut schema = shape(key.shape);
        schema["description"] = json!(key.about);
        (key.name.to_owned(), schema)
    };
    json!({ "type": "object", "additionalProperties": false, "properties": keys.iter().map(property).collect::<Map<_, _>>() })
}

fn shape(shape: Shape) -> Value {
    let text = json!({ "type": ["string", "number", "boolean"] });
    match shape {
        Shape::Text => text,
        Shape::Texts => json!({ "type": ["array", "string", "number", "null"], "items": text, "maxItems": MAX_ITEMS }),
        Shape::Variables => {
            let name = "^[A-Za-z_][A-Za-z0-9_]*$";
            json!({ "type": ["array", "string", "null"], "pattern": name, "items": { "type": "string", "pattern": name } })
        }
        Shape::Scalars => {
            json!({ "type": ["object", "null"], "additionalProperties": { "type": ["string", "number", "boolean", "null"] } })
        }
        Shape::Word(words) => json!({ "enum": words }),
        Shape::Flag => json!({ "type": "boolean" }),
        Shape::Timeout => json!({ "type": ["number", "string"], "exclusiveMinimum": 0 }),
        Shape::Keys(keys) => {
            let mut schema = object(keys);
            schema["type"] = json!(["object", "null"]);
            schema
        }
        Shape::Triggers => {
            let needs_no_value = keys::ON.iter().filter(|key| matches!(key.shape, Shape::Keys(_)));
            let event = json!({ "enum": needs_no_value.map(|key| key.name).collect::<Vec<_>>() });
            json!({ "anyOf": [object(keys::ON), event, { "type": "array", "items": event }] })
        }
        Shape::Port => {
            json!({ "type": ["integer", "string"], "minimum": 1, "maximum": u16::MAX, "pattern": "^[0-9]+$" })
        }
        Shape::Matrix => {
            let values = json!({ "anyOf": [text, { "type": "array", "items": text, "minItems": 1 }] });
            let cell = json!({ "type": "object", "additionalProperties": text });
            json!({ "type": ["object", "array", "null"], "additionalProperties": values, "items": cell, "maxItems": MAX_CELLS })
        }
        Shape::Services => {
            let mut service = object(keys::SERVICE);
            service["required"] = json!(["image"]);
            json!({ "type": ["object", "null"], "additionalProperties": service, "maxProperties": MAX_SERVICES })
        }
        Shape::Steps => {
            let mut step = object(keys::STEP);
            step["oneOf"] = json!([{ "required": ["run"] }, { "required": ["uses"] }]);
            json!({ "type": "array", "items": step, "maxItems": MAX_STEPS })
        }
    }
}
