//! The OpenAPI document: what the routes say of themselves, and what they all have in common.

mod examples;
mod portable;

use super::problem::{MEDIA_TYPE, Problem};
use super::routes::described;
use crate::ops::arrays::{FileFormat, Order};
use crate::ops::run::STEPS;
use crate::spline::Boundary;
use serde_json::{Map, Value, json};
use utoipa::OpenApi;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Residuum",
        description = "Keeps matrices, arrays and splines on the GPU between requests, and solves \
                       and interpolates with them. Every response says what crossed the bus.\n\n\
                       The examples use a session's array `x`, matrix `A`, spline `s` and group \
                       `g`, which the examples of `PUT` and `fit` make."
    ),
    tags(
        (name = "sessions", description = "A session owns a table of named entries. Start here"),
        (name = "arrays", description = "Arrays, views of them, groups, and element-wise work"),
        (name = "matrices", description = "Sparse matrices, and products with them"),
        (name = "solving", description = "A x = b, by Krylov methods"),
        (name = "splines", description = "Fitting, and interpolation on grids"),
        (name = "runs", description = "Several operations in one call, or in the background"),
        (name = "server", description = "Health, memory and load")
    ),
    components(schemas(Problem, FileFormat, Order, Boundary))
)]
struct Base;

const FILE: &str = "application/octet-stream";

/// The status, the response's name, and its codes.
const ERRORS: &[(&str, &str, &str)] = &[
    ("400", "BadRequest", "`bad_request` or `bad_file`"),
    ("401", "Unauthorized", "`unauthorized`"),
    ("403", "Forbidden", "`forbidden`"),
    (
        "404",
        "NotFound",
        "`no_route`, `no_session`, `no_job` or `not_present`",
    ),
    ("408", "Timeout", "`timeout`"),
    (
        "409",
        "Conflict",
        "`partially_present`, `attached` or `cancelled`",
    ),
    ("412", "PreconditionFailed", "`precondition_failed`"),
    ("413", "TooLarge", "`too_large`"),
    (
        "422",
        "Unprocessable",
        "`shape_mismatch`, `invalid_value`, `not_symmetric`, `not_converged`, `outside_domain` or \
         `unsupported`",
    ),
    ("429", "Busy", "`busy`"),
    ("500", "Internal", "`internal`"),
    ("503", "Unavailable", "`device_lost` or `draining`"),
    ("507", "OutOfMemory", "`out_of_memory`"),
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
            examples::add(path, operation);
        }
    }
    schemas["Problem"]["additionalProperties"] = true.into();
    api["components"]["schemas"] = schemas;
    for (_, name, codes) in ERRORS {
        let content = json!({MEDIA_TYPE: {"schema": reference("Problem")}});
        api["components"]["responses"][name] = json!({"description": codes, "content": content});
    }
    api["components"]["securitySchemes"] = json!({"key": {"type": "http", "scheme": "bearer"}});
    api["security"] = json!([{"key": []}, {}]);
    portable::rewrite(&mut api);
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
    let header = |about| json!({"description": about, "schema": {"type": "string"}});
    for response in object(responses).values_mut() {
        if response["content"].get(FILE).is_some() {
            response["headers"]["Residuum-Stats"] = header("The call's `Stats`, as JSON");
            if method == "post" {
                response["headers"]["Residuum-Result"] =
                    header("What the JSON operation answers beside its numbers, as JSON");
            }
        }
        if path.contains("{name}") && ["get", "put"].contains(&method) {
            response["headers"]["ETag"] = header("The entry's version");
        }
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
    for (status, name, _) in ERRORS {
        if !is_probe || ["403", "503"].contains(status) {
            responses[status] = json!({"$ref": format!("#/components/responses/{name}")});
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
