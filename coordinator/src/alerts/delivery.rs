//! Sends the alerts that wait, oldest first. A webhook that is down holds up no other.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use drover_common::error::with_causes;
use drover_common::{Error, Result, retry};
use http::header::CONTENT_TYPE;
use jiff::Timestamp;
use reqwest::Client;
use reqwest::redirect::Policy;

use super::settings::Webhook;
use super::{Alert, AlertSettings, formats};
use crate::leader::LeaderHandle;

const POLL: Duration = Duration::from_millis(250);
const TIMEOUT: Duration = Duration::from_secs(15);
const MOST_REPLY_BYTES: usize = 64 << 10;

/// Ends when the leader's term does.
pub async fn deliver(settings: Arc<AlertSettings>, leader: LeaderHandle) -> Result<()> {
    let deliveries = (0..settings.webhooks.len()).map(|place| deliver_to(place, &settings, &leader));
    futures::future::try_join_all(deliveries).await.map(drop)
}

async fn deliver_to(place: usize, settings: &AlertSettings, leader: &LeaderHandle) -> Result<Infallible> {
    let (webhook, mut failures) = (&settings.webhooks[place], 0);
    loop {
        let id = webhook.id();
        let Some(alert) = leader.call(move |leader, now| leader.alerts.next_for(&id, now)).await?? else {
            tokio::time::sleep(POLL).await;
            continue;
        };
        match send(&alert, webhook, settings.console_url.as_deref()).await {
            Ok(()) => {
                failures = 0;
                let id = webhook.id();
                leader.call(move |leader, _| leader.alerts.delivered(&alert.id, &id)).await??;
            }
            Err(error) => {
                failures += 1;
                tracing::warn!(
                    alert = alert.id,
                    "webhooks[{place}] has not taken an alert, and is tried again: {error}"
                );
                tokio::time::sleep(retry::pause(retry::SLOW, failures)).await;
            }
        }
    }
}

async fn send(alert: &Alert, webhook: &Webhook, console_url: Option<&str>) -> Result<()> {
    let failed = |error: reqwest::Error| Error::system(with_causes(&error.without_url()));
    let message = formats::message(alert, webhook, console_url, Timestamp::now())?;
    let client = Client::builder().timeout(TIMEOUT).redirect(Policy::none()).build().map_err(failed)?;
    let mut request = client.post(message.url).header(CONTENT_TYPE, "application/json").body(message.body);
    if let Some(signature) = message.signature {
        request = request.header("drover-signature", signature);
    }
    let (mut response, mut reply) = (request.send().await.map_err(failed)?, Vec::new());
    if !response.status().is_success() {
        return Err(Error::system(format!("it answered with status {}", response.status())));
    }
    while reply.len() < MOST_REPLY_BYTES
        && let Some(chunk) = response.chunk().await.map_err(failed)?
    {
        reply.extend_from_slice(&chunk);
    }
    formats::check_reply(webhook.format, &reply)
}
