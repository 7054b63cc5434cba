//! The operator's file of webhooks. Their URLs are secrets, so no message quotes one.

use std::path::Path;

use drover_common::footprint::digest;
use drover_common::job::read_file;
use drover_common::{Error, Result};
use jiff::SignedDuration;
use reqwest::Url;
use serde::Deserialize;

use super::Event;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct AlertSettings {
    pub webhooks: Vec<Webhook>,
    /// A follower that is further behind is reported.
    pub follower_lag: SignedDuration,
    /// Where people reach the console, for links.
    pub console_url: Option<String>,
}

impl Default for AlertSettings {
    fn default() -> Self {
        Self { webhooks: Vec::new(), follower_lag: SignedDuration::from_mins(5), console_url: None }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    url: String,
    #[serde(default)]
    pub format: Format,
    /// Signs each message.
    pub secret: Option<String>,
    /// All, if not given.
    events: Option<Vec<Event>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Json,
    Slack,
    DingTalk,
    Feishu,
    WeCom,
}

impl AlertSettings {
    pub fn load(path: &Path) -> Result<Self> {
        let read = || {
            let settings: Self = serde_json::from_str(&read_file(path)?).map_err(|error| {
                // The parser quotes a string that stands in the wrong place.
                let quotes_a_value = error.to_string().starts_with("invalid type");
                let place = format!("a value of the wrong kind at line {} column {}", error.line(), error.column());
                Error::user(if quotes_a_value { place } else { error.to_string() })
            })?;
            for (place, webhook) in settings.webhooks.iter().enumerate() {
                webhook.check().map_err(|error| error.context(format!("webhooks[{place}]")))?;
            }
            Ok(settings)
        };
        read().map_err(|error: Error| error.context(path.display()))
    }
}

impl Webhook {
    pub fn url(&self) -> Result<Url> {
        let url = Url::parse(self.url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.ok_or_else(|| Error::user("url must start with https:// or http://"))
    }

    fn check(&self) -> Result<()> {
        if self.secret.is_some() && matches!(self.format, Format::Slack | Format::WeCom) {
            return Err(Error::user(format!("{:?} takes no secret beside its URL", self.format)));
        }
        self.url().map(drop)
    }

    /// Stays the same when the file's order changes.
    pub fn id(&self) -> String {
        digest([self.url.as_str(), &format!("{:?}", self.format)])
    }

    pub fn wants(&self, event: Event) -> bool {
        self.events.as_ref().is_none_or(|events| events.contains(&event))
    }
}
