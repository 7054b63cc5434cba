//! Reads DataX's job format.

use serde_json::{Map, Value};

use super::{ErrorLimit, Findings, Job, Params, Parsed, Plugin, Rate, Settings};
use crate::Result;

pub fn read(document: &Map<String, Value>) -> Result<Parsed> {
    let findings = Findings::default();
    let job = findings.params("", document).object("job");
    let contents = job.objects("content");
    if contents.len() != 1 {
        return Err(job.error("content", format!("needs exactly one entry, but has {}", contents.len())));
    }
    let content = &contents[0];
    let job = Job {
        reader: plugin(&content.object("reader")),
        writer: plugin(&content.object("writer")),
        transformers: content.objects("transformer").iter().map(plugin).collect(),
        settings: settings(&job.object("setting")),
        positions: Default::default(),
    };
    Ok(Parsed { job, warnings: findings.finish()? })
}

fn plugin(params: &Params) -> Plugin {
    let parameter = params.value("parameter").and_then(Value::as_object).cloned().unwrap_or_default();
    Plugin { name: params.required_text("name"), key: params.path().to_owned(), parameter }
}

fn settings(setting: &Params) -> Settings {
    let defaults = Settings::default();
    let (speed, limit) = (setting.object("speed"), setting.object("errorLimit"));
    let cap = |key| speed.number::<i64>(key).and_then(|cap| u64::try_from(cap).ok()).filter(|&cap| cap > 0);
    Settings {
        channels: speed.number("channel").filter(|&channels| channels > 0).unwrap_or(defaults.channels),
        job_rate: Rate { rows: cap("record"), bytes: cap("byte") },
        error_limit: match (limit.number("record"), limit.number("percentage")) {
            (Some(records), _) => ErrorLimit::Records(records),
            (None, Some(fraction)) => ErrorLimit::Fraction(fraction),
            (None, None) => defaults.error_limit,
        },
        dirty_path: limit.text("path"),
        ..defaults
    }
}
