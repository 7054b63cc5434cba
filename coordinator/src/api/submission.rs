//! Turns a request into a job for the queue, checking all that needs no server.

use drover_common::job::{ParseOptions, Parsed, Verify};
use drover_common::work::JobId;
use drover_common::{Error, Job, Result};
use drover_connectors::{FileAccess, Route};
use drover_proto::{SubmitJobRequest, VerifyMode};
use prost_types::value::Kind;
use rand::seq::IndexedRandom;
use serde_json::Value;

use crate::Config;
use crate::scheduler::Submission;
use crate::scheduler::records::{Identity, Limits, Sealed};
use crate::store::layout::MOST_VALUE_BYTES;

const LONGEST_NAME: usize = 256;

pub fn read(request: SubmitJobRequest, traceparent: String, config: &Config) -> Result<Submission> {
    let verify = request.verify();
    let text = match (request.job, request.job_text) {
        (Some(object), text) if text.is_empty() => json(Some(Kind::StructValue(object))).to_string(),
        (None, text) if !text.is_empty() => text,
        _ => return Err(Error::user("give the job as either `job` or `job_text`")),
    };
    if request.name.len().max(request.request_id.len()) > LONGEST_NAME {
        return Err(Error::user(format!("`name` and `request_id` may have at most {LONGEST_NAME} bytes")));
    }
    let Parsed { mut job, mut warnings } =
        Job::parse(&text, &ParseOptions { variables: request.params, datasources: config.datasources.clone() })?;
    job.settings.verify = match verify {
        VerifyMode::Unspecified => job.settings.verify,
        VerifyMode::AfterCopying => Verify::AfterCopying,
        VerifyMode::Only => Verify::Only,
    };
    // Which folders the workers allow is checked when the job starts.
    let files = if config.policy.single_run { FileAccess::Anywhere } else { FileAccess::Below(vec!["/".into()]) };
    let route = Route::new(&job, files)?;
    warnings.extend(route.warnings);
    let sealed = config.key.seal(&serde_json::to_string(&job).map_err(Error::internal)?)?;
    if sealed.len() > MOST_VALUE_BYTES {
        return Err(Error::user(format!(
            "the job takes {} bytes to store, and the limit is {MOST_VALUE_BYTES}",
            sealed.len()
        )));
    }
    let identity = Identity {
        name: request.name,
        fingerprint: job.fingerprint(),
        reader: job.reader.name,
        writer: job.writer.name,
        request_id: Some(request.request_id).filter(|id| !id.is_empty()),
        watermark: route.incremental.map(|incremental| incremental.claim().clone()),
        traceparent,
    };
    Ok(Submission {
        id: new_id(),
        identity,
        definition: Sealed(sealed.into()),
        limits: Limits::from(&job.settings),
        warnings,
    })
}

/// Such as `20270131-0900-k3v9x2mq`: it sorts by time, and has no characters that look alike.
fn new_id() -> JobId {
    let mut rng = rand::rng();
    let letters = (0..8).filter_map(|_| b"23456789abcdefghjkmnpqrstuvwxyz".choose(&mut rng));
    let suffix: String = letters.map(|&letter| char::from(letter)).collect();
    JobId(format!("{}-{suffix}", jiff::Timestamp::now().strftime("%Y%m%d-%H%M")))
}

fn json(kind: Option<Kind>) -> Value {
    match kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::BoolValue(flag)) => flag.into(),
        // A Struct has only doubles, and `3.0` is not what the user wrote.
        Some(Kind::NumberValue(number)) if number == (number as i64) as f64 => (number as i64).into(),
        Some(Kind::NumberValue(number)) => number.into(),
        Some(Kind::StringValue(text)) => text.into(),
        Some(Kind::ListValue(list)) => list.values.into_iter().map(|value| json(value.kind)).collect(),
        Some(Kind::StructValue(object)) => {
            object.fields.into_iter().map(|(key, value)| (key, json(value.kind))).collect()
        }
    }
}
