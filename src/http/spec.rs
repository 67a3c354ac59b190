//! The OpenAPI document: what the routes say of themselves, and what they all have in common.

use super::problem::{MEDIA_TYPE, Problem};
use super::routes::described;
use crate::ops::arrays::{FileFormat, Order};
use crate::ops::run::STEPS;
use serde_json::{Map, Value, json};
use utoipa::OpenApi;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Residuum",
        description = "Keeps matrices, arrays and splines on the GPU between requests, and solves \
                       and interpolates with them. Every response says what crossed the bus."
    ),
    components(schemas(Problem, FileFormat, Order))
)]
struct Base;

const ERRORS: &[(&str, &str)] = &[
    ("400", "`bad_request` or `bad_file`"),
    ("401", "`unauthorized`"),
    ("403", "`forbidden`"),
    ("404", "`no_route`, `no_session`, `no_job` or `not_present`"),
    ("408", "`timeout`"),
    ("409", "`partially_present`, `attached` or `cancelled`"),
    ("412", "`precondition_failed`"),
    ("413", "`too_large`"),
    (
        "422",
        "`shape_mismatch`, `invalid_value`, `not_symmetric`, `not_converged`, `outside_domain` or \
         `unsupported`",
    ),
    ("429", "`busy`"),
    ("500", "`internal`"),
    ("503", "`device_lost` or `draining`"),
    ("507", "`out_of_memory`"),
];

/// The document, as JSON.
pub fn openapi() -> String {
    let mut api = Base::openapi();
    api.merge(described().into_openapi());
    let mut api = serde_json::to_value(api).expect("it is plain data");
    let mut schemas = api["components"]["schemas"].take();
    add_steps(&mut schemas);
    for (path, item) in object(&mut api["paths"]) {
        for (method, operation) in object(item) {
            add_parameters(path, method, operation);
            add_responses(path, method, operation, &mut schemas);
        }
    }
    schemas["Problem"]["additionalProperties"] = true.into();
    api["components"]["schemas"] = schemas;
    api["components"]["securitySchemes"] = json!({"key": {"type": "http", "scheme": "bearer"}});
    api["security"] = json!([{"key": []}, {}]);
    drop_nulls(&mut api);
    serde_json::to_string_pretty(&api).expect("it is plain data") + "\n"
}

fn object(value: &mut Value) -> &mut Map<String, Value> {
    value.as_object_mut().expect("utoipa makes an object here")
}

fn push(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(list) => list.push(item),
        None => *list = json!([item]),
    }
}

fn reference(schema: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{schema}")})
}

fn add_parameters(path: &str, method: &str, operation: &mut Value) {
    let own = operation["parameters"].take();
    let mut parameters = json!([]);
    let text = json!({"type": "string"});
    for (name, description, schema) in [
        ("id", "The session's id", text.clone()),
        ("name", "The entry's name", reference("Name")),
        ("job", "The job's id", text.clone()),
    ] {
        if path.contains(&format!("{{{name}}}")) {
            let parameter = json!({"name": name, "in": "path", "required": true,
                "description": description, "schema": schema});
            push(&mut parameters, parameter);
        }
    }
    for parameter in own.as_array().into_iter().flatten() {
        push(&mut parameters, parameter.clone());
    }
    if path.contains("{name}") {
        let unless = match method {
            "get" => "Answers 304, and moves nothing, if the entry has this version",
            _ => "Fails if the entry has this version. `*` fails if it is present at all",
        };
        let only = "Fails unless the entry has this version, such as `\"7\"`";
        for (name, description) in [("If-Match", only), ("If-None-Match", unless)] {
            let parameter =
                json!({"name": name, "in": "header", "description": description, "schema": text});
            push(&mut parameters, parameter);
        }
    }
    operation["parameters"] = parameters;
}

fn add_responses(path: &str, method: &str, operation: &mut Value, schemas: &mut Value) {
    let responses = &mut operation["responses"];
    for response in object(responses).values_mut() {
        let body = response.pointer("/content/application~1json/schema/$ref");
        if let Some(name) = body.and_then(Value::as_str) {
            let schema = &mut schemas[name.rsplit('/').next().unwrap_or_default()];
            if schema["properties"].get("stats").is_none() {
                schema["properties"]["stats"] = reference("Stats");
                push(&mut schema["required"], "stats".into());
            }
        }
    }
    if path.contains("{name}") && method == "get" {
        responses["304"] = json!({"description": "The entry has not changed"});
    }
    let is_probe = !path.starts_with("/v1");
    for (status, codes) in ERRORS {
        if !is_probe || ["403", "503"].contains(status) {
            let content = json!({MEDIA_TYPE: {"schema": reference("Problem")}});
            responses[status] = json!({"description": codes, "content": content});
        }
    }
}

/// A step is an operation's body with `op` added, and its result has any operation's fields.
fn add_steps(schemas: &mut Value) {
    let (mut steps, mut mapping, mut fields) = (json!([]), json!({}), Map::new());
    for kind in STEPS {
        let [request, response] = (kind.schemas)();
        let name = format!("{}Step", request.trim_end_matches("Request"));
        let mut step = schemas[&*request].clone();
        step["properties"]["op"] = json!({"type": "string", "enum": [kind.op]});
        push(&mut step["required"], "op".into());
        object(&mut step).retain(|key, _| !key.starts_with("example"));
        push(&mut steps, reference(&name));
        mapping[kind.op] = reference(&name)["$ref"].take();
        schemas[name] = step;
        fields.extend(object(&mut schemas[&*response]["properties"]).clone());
    }
    let discriminator = json!({"propertyName": "op", "mapping": mapping});
    schemas["Step"] = json!({"oneOf": steps, "discriminator": discriminator});
    schemas["StepResult"] = json!({"type": "object", "properties": fields,
        "description": "What the step's operation answers, without `stats`."});
    schemas["RunRequest"]["properties"]["steps"]["items"] = reference("Step");
    schemas["RunResponse"]["properties"]["results"]["items"] = reference("StepResult");
}

/// An optional field is left out, never null. Saying so gives generated SDKs plain types.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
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
        _ => {}
    }
}
