//! Examples for paths and files. Those of JSON bodies stand beside their types.

use super::FILE;
use crate::dtype::DType;
use crate::formats::{npy, npz};
use serde_json::{Value, json};

const MATRIX_MARKET: &str = "%%MatrixMarket matrix coordinate real symmetric\n3 3 5\n\
                             1 1 2\n2 1 -1\n2 2 2\n3 2 -1\n3 3 2\n";

pub fn add(path: &str, operation: &mut Value) {
    let (name, text) = match path.split('/').skip(4).collect::<Vec<_>>()[..] {
        ["matrices", _, "solve"] => ("A", Some("1\n0\n1\n")),
        ["matrices", ..] => ("A", Some(MATRIX_MARKET)),
        ["splines", ..] => ("s", Some("0.5\n1.5\n")),
        ["groups", ..] => ("g", None),
        ["views", ..] => ("v", None),
        _ => ("x", Some("1\n2\n3\n")),
    };
    for parameter in operation["parameters"].as_array_mut().into_iter().flatten() {
        parameter["example"] = match parameter["name"].as_str() {
            Some("name") => name.into(),
            Some("job") => "1".into(),
            _ => continue,
        };
    }
    let content = operation.pointer_mut("/requestBody/content");
    if let Some(file) = content.and_then(|content| content.get_mut(FILE)) {
        match text {
            Some(text) => file["example"] = text.into(),
            None => file["examples"] = json!({"npz": archive()}),
        }
    }
}

/// Bytes that are not text can only be linked to.
fn archive() -> Value {
    let member = npz::Member {
        name: "u".into(),
        header: npy::header(DType::F64, &[], false),
        data: vec![1f64.to_le_bytes().to_vec().into()],
    };
    let bytes = npz::write(vec![member]).concat();
    let escaped: String = bytes.iter().map(|byte| format!("%{byte:02X}")).collect();
    json!({"summary": "numpy.savez(file, u=1.0)", "externalValue": format!("data:{FILE},{escaped}")})
}
