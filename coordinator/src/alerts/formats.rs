//! An alert as each kind of webhook takes it.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drover_common::{Error, Result};
use jiff::Timestamp;
use reqwest::Url;
use serde_json::{Value, json};

use super::settings::{Format, Webhook};
use super::{Alert, Event};

pub struct Message {
    pub url: Url,
    pub body: String,
    /// For the header `drover-signature`.
    pub signature: Option<String>,
}

pub fn message(alert: &Alert, webhook: &Webhook, console_url: Option<&str>, now: Timestamp) -> Result<Message> {
    let page = alert.job_id.as_ref().map_or("schedules".to_owned(), |id| format!("jobs/{id}"));
    let link = console_url.map(|console| format!("{}/#/{page}", console.trim_end_matches('/')));
    let (mut url, text, secret) = (webhook.url()?, text(alert, link.as_deref()), webhook.secret.as_deref());
    let body = match webhook.format {
        Format::Json => {
            let mut body = json!(alert);
            (body["text"], body["url"]) = (text.into(), link.into());
            body
        }
        Format::Slack => {
            json!({"text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"), "mrkdwn": false})
        }
        Format::DingTalk | Format::WeCom => json!({"msgtype": "text", "text": {"content": without_tags(&text)}}),
        Format::Feishu => {
            let mut body = json!({"msg_type": "text", "content": {"text": without_tags(&text)}});
            if let Some(secret) = secret {
                let seconds = now.as_second().to_string();
                body["sign"] = BASE64_STANDARD.encode(sign(&format!("{seconds}\n{secret}"), "")).into();
                body["timestamp"] = seconds.into();
            }
            body
        }
    }
    .to_string();
    if let Some(secret) = secret.filter(|_| webhook.format == Format::DingTalk) {
        let milliseconds = now.as_millisecond().to_string();
        let signature = BASE64_STANDARD.encode(sign(secret, &format!("{milliseconds}\n{secret}")));
        url.query_pairs_mut().append_pair("timestamp", &milliseconds).append_pair("sign", &signature);
    }
    let signature = secret.filter(|_| webhook.format == Format::Json);
    let signature = signature.map(|secret| format!("sha256={}", hex::encode(sign(secret, &body))));
    Ok(Message { url, body, signature })
}

/// DingTalk, Feishu and WeCom refuse a message with status 200 and a code.
pub fn check_reply(format: Format, reply: &[u8]) -> Result<()> {
    let field = match format {
        Format::Json | Format::Slack => return Ok(()),
        Format::DingTalk | Format::WeCom => "errcode",
        Format::Feishu => "code",
    };
    match serde_json::from_slice::<Value>(reply).unwrap_or_default()[field].as_i64() {
        Some(0) => Ok(()),
        Some(code) => Err(Error::system(format!("it answered with the {field} {code}"))),
        None => Err(Error::system(format!("its answer has no {field}"))),
    }
}

fn sign(key: &str, text: &str) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), text.as_bytes())
}

/// A job's name must not call the whole group, as `<at user_id="all">` and `<@all>` would.
fn without_tags(text: &str) -> String {
    text.replace('<', "＜").replace('>', "＞")
}

fn text(alert: &Alert, link: Option<&str>) -> String {
    let name: String = alert.name.chars().filter(|letter| !letter.is_control()).collect();
    let name = if name.is_empty() { "a job" } else { &name };
    let stage = alert.stage.as_ref().map(|stage| format!(" at {stage}")).unwrap_or_default();
    let mut lines = vec![match alert.event {
        Event::Failed => format!("Drover: {name} failed{stage}"),
        Event::Recovered => format!("Drover: {name} has succeeded again"),
        Event::Late => format!("Drover: {name} is late"),
        Event::Lagging => format!("Drover: {name} is {} s behind its source", alert.lag_seconds.unwrap_or_default()),
    }];
    lines.extend(alert.scheduled_for.map(|time| format!("Scheduled for {time}")));
    lines.extend(
        alert
            .rows_written
            .zip(alert.rows_dirty)
            .map(|(written, dirty)| format!("{written} rows written, {dirty} dirty")),
    );
    lines.push(match (link, &alert.job_id) {
        (Some(link), _) => link.to_owned(),
        (None, Some(id)) => format!("See: drover status {id}"),
        (None, None) => "See: drover schedule list".to_owned(),
    });
    lines.join("\n")
}
