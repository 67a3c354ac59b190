//! Rewrites utoipa's OpenAPI 3.1 as the part of 3.0 that all SDK generators get right.

use super::object;
use serde_json::{Map, Value, json};

type Fields = Map<String, Value>;

pub fn rewrite(api: &mut Value) {
    api["openapi"] = "3.0.3".into();
    object(&mut api["info"]["license"]).remove("identifier");
    rewrite_each(api);
}

fn rewrite_each(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(rewrite_each),
        Value::Object(fields) => {
            drop_nulls(fields);
            untype_one_or_list(fields);
            fields.values_mut().for_each(rewrite_each);
            isolate_reference(fields);
        }
        _ => {}
    }
}

/// An optional field is left out, never null. Saying so gives generated SDKs plain types.
fn drop_nulls(fields: &mut Fields) {
    fields.retain(|_, field| !field.is_null());
    if let Some(Value::Array(types)) = fields.get_mut("type") {
        types.retain(|name| name != "null");
        if let [only] = &mut types[..] {
            fields["type"] = only.take();
        }
    }
    if let Some(Value::Array(choices)) = fields.get_mut("oneOf") {
        choices.retain(|choice| choice["type"] != "null");
        if let [Value::Object(only)] = &mut choices[..] {
            let mut only = std::mem::take(only);
            fields.remove("oneOf");
            fields.append(&mut only);
        }
    }
}

/// For a union with a list in it, the Java generator writes code that does not compile.
fn untype_one_or_list(fields: &mut Fields) {
    let choices = fields.get("oneOf").and_then(Value::as_array);
    let Some([one, list]) = choices.map(Vec::as_slice) else {
        return;
    };
    if list["type"] != "array" {
        return;
    }
    let kinds = one.get("enum").unwrap_or(&one["type"]).to_string();
    let kinds = kinds
        .trim_matches(['[', ']'])
        .replace(',', " or ")
        .replace('"', "`");
    let about = fields.get("description").and_then(Value::as_str);
    let about = format!("{} Each is {kinds}.", about.unwrap_or_default());
    fields.remove("oneOf");
    fields.insert("description".into(), about.trim().into());
}

/// In 3.0, whatever stands beside a reference is ignored.
fn isolate_reference(fields: &mut Fields) {
    if fields.len() > 1
        && let Some(target) = fields.remove("$ref")
    {
        fields.insert("allOf".into(), json!([{"$ref": target}]));
    }
}
