//! The JSON Schema of a job, for editors.
//!
//! It is made by reading an empty job and noting which keys are asked for, so it cannot fall behind the code.

use serde_json::{Map, Value, json};

use super::{Findings, Params, ParseOptions, dataworks, datax, sync};

/// How a key was read.
#[derive(Clone, Debug, Default)]
pub(super) enum KeyKind {
    #[default]
    Any,
    Text,
    Number,
    Flag,
    Choice(Vec<String>),
    List,
    Object,
    Objects,
}

/// The schema of what `read` asks of an object.
pub fn keys_read_by(read: impl FnOnce(&Params)) -> Value {
    let (findings, empty) = (Findings::probing(), Map::new());
    read(&findings.params("", &empty));
    object(&findings, "")
}

fn object(findings: &Findings, path: &str) -> Value {
    let property = |(key, kind): (String, KeyKind)| {
        let inner = super::params::join(path, &key);
        let schema = match kind {
            KeyKind::Any => json!({}),
            KeyKind::Text => json!({"type": ["string", "number", "boolean", "null"]}),
            KeyKind::Number => json!({"type": ["number", "string", "null"]}),
            KeyKind::Flag => json!({"type": ["boolean", "string", "null"]}),
            KeyKind::Choice(words) if words.iter().any(|word| word == "true") => json!({"examples": words}),
            KeyKind::Choice(words) => json!({"type": ["string", "null"], "examples": words}),
            KeyKind::List => json!({"default": []}),
            KeyKind::Object => object(findings, &inner),
            KeyKind::Objects => one_or_list(object(findings, &format!("{inner}[0]"))),
        };
        (key, schema)
    };
    json!({"properties": findings.asked(path).into_iter().map(property).collect::<Map<_, _>>()})
}

/// `properties` applies only to an object and `items` only to a list, so one schema can hold both.
fn one_or_list(mut one: Value) -> Value {
    one["items"] = one.clone();
    one
}

/// Each of `readers` and `writers` is a plugin's name, and the schema of its parameters.
pub fn schema(readers: &[(&str, Value)], writers: &[(&str, Value)], transformers: &[(&str, Value)]) -> Value {
    let mut root = keys_read_by(|root| {
        let _ = (datax::read(root), dataworks::read(root), sync::read(root, &ParseOptions::default()));
    });
    let table = root["properties"]["defaults"].clone();
    root["properties"]["tables"] = json!({"additionalProperties": table});
    for side in sync::SIDES {
        root["properties"][side] = json!({"type": ["string", "object"]});
    }
    let when = |keys: Value, name: &str| {
        let required: Vec<&String> = keys.as_object().into_iter().flat_map(Map::keys).collect();
        let parameter = json!({"parameter": {"$ref": format!("#/definitions/{name}")}});
        json!({"if": {"properties": keys, "required": required}, "then": {"properties": parameter}})
    };
    let plugin = |plugins: &[(&str, Value)]| {
        let names: Vec<&str> = plugins.iter().map(|(name, _)| *name).collect();
        let cases: Vec<Value> = names.iter().map(|name| when(json!({"name": {"const": name}}), name)).collect();
        json!({"required": ["name"], "properties": {"name": {"enum": names}, "parameter": {"type": "object"}}, "allOf": cases})
    };
    let content =
        json!({"reader": plugin(readers), "writer": plugin(writers), "transformer": one_or_list(plugin(transformers))});
    root["properties"]["job"]["properties"]["content"] =
        one_or_list(json!({"required": ["reader", "writer"], "properties": content}));

    let step = |(name, _): &(&str, Value)| {
        let (system, category) = name.split_at(name.len().saturating_sub("reader".len()));
        when(json!({"stepType": {"const": system}, "category": {"const": category}}), name)
    };
    root["properties"]["steps"]["items"]["allOf"] = readers.iter().chain(writers).map(step).collect();

    let with_datasource = |(name, keys): &(&str, Value)| {
        let mut keys = keys.clone();
        keys["properties"]["datasource"] = json!({"type": ["string", "null"]});
        ((*name).to_owned(), keys)
    };
    let plain = |(name, keys): &(&str, Value)| ((*name).to_owned(), keys.clone());
    let definitions: Map<_, _> =
        readers.iter().chain(writers).map(with_datasource).chain(transformers.iter().map(plain)).collect();
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A Drover job: a sync file, or a job in the format of DataX or DataWorks",
        "type": "object",
        "anyOf": [{"required": ["job"]}, {"required": ["steps"]}, {"required": ["source", "target", "tables"]}],
        "properties": root["properties"],
        "definitions": definitions,
    })
}
