//! Calls to a front end's HTTP port, which passes most of them on by a redirect.

use bytes::Bytes;
use drover_common::{Error, Result};
use drover_connector_api::sql::{Login, first_reachable};
use reqwest::header::{CONTENT_LENGTH, EXPECT, HeaderMap, HeaderName, HeaderValue, LOCATION};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde_json::Value;
use url::Url;

use super::System;
use super::address::Address;
use crate::http;

/// To the leader, and from there to a back end, with some to spare.
const MOST_REDIRECTS: usize = 5;
const LONGEST_REPLY: usize = 1 << 20;
/// In lower case: words of the refusals that another try would meet again.
const PERMANENT: [&str; 11] = [
    "analysis",
    "denied",
    "unauthorized",
    "unknown",
    "not exist",
    "filtered rows",
    "data_quality",
    "exceed max size",
    "exceed limit",
    "invalid",
    "unsupported",
];

#[derive(Clone)]
pub struct FrontEnd {
    pub system: System,
    pub http: http::Client,
    urls: Vec<Url>,
    login: Login,
}

pub struct Reply {
    /// Who gave it, after all redirects.
    pub url: Url,
    pub body: Value,
}

impl Reply {
    /// Front ends and back ends spell their fields differently.
    fn text(&self, spellings: &[&str]) -> &str {
        spellings.iter().find_map(|key| self.body[key].as_str()).unwrap_or_default()
    }

    /// Either system says that something failed in a reply whose HTTP status is 200.
    pub fn successful(self) -> Result<Self> {
        if ["Success", "OK"].contains(&self.text(&["Status", "status"])) { Ok(self) } else { Err(self.refusal()) }
    }

    pub fn refusal(&self) -> Error {
        let parts = [&["Status", "status"][..], &["Message", "msg", "message"], &["data"], &["FirstErrorMsg"]];
        let parts: Vec<&str> =
            parts.iter().map(|keys| self.text(keys).trim()).filter(|part| !part.is_empty()).collect();
        let message = format!("the server answers: {:.1000}", parts.join(": "));
        let lowered = message.to_lowercase();
        // A back end forgets its open transactions when it restarts.
        let is_lost = lowered.contains("txn_not_exists");
        match self.text(&["ErrorURL"]) {
            "" if is_lost || !PERMANENT.iter().any(|words| lowered.contains(words)) => Error::transient(message),
            "" => Error::user(message),
            url => Error::user(format!("{message}. The rows that it refused are listed at {url}")),
        }
    }
}

pub fn headers<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, text) in pairs {
        // A server drops the spaces around a value, which could then name another table.
        let value = HeaderValue::from_bytes(text.as_bytes()).ok().filter(|_| text.trim() == text);
        let value = value.ok_or_else(|| Error::user(format!("the header {name} cannot carry {text:?}")))?;
        headers.insert(HeaderName::from_bytes(name.as_bytes()).map_err(Error::internal)?, value);
    }
    Ok(headers)
}

impl FrontEnd {
    pub fn new(address: &Address, login: &Login) -> Result<Self> {
        let tls = address.load_tls();
        let is_needed = tls.roots.is_some() || address.load_urls.iter().any(|url| url.scheme() == "https");
        let http = http::Client::new(Some(&tls).filter(|_| is_needed), address.sql.patience())?;
        Ok(Self { system: address.system, http, urls: address.load_urls.clone(), login: login.clone() })
    }

    /// A request without a body to `/api/PATH`, on the first front end that answers.
    pub async fn ask(&self, method: Method, path: &[&str], label: Option<&str>, headers: &HeaderMap) -> Result<Reply> {
        let method = &method;
        let ask = |base| async move {
            let mut url = below(base, path);
            if let Some(label) = label {
                url.query_pairs_mut().append_pair("label", label);
            }
            self.call(method.clone(), url, headers, Bytes::new()).await
        };
        first_reachable(&self.urls, ask).await.map_err(|error| error.context("loadUrl"))
    }

    /// Where Doris wants a load. A body that streams cannot be sent twice, so this asks with no rows and no label.
    pub async fn back_end(&self, path: &[&str], headers: &HeaderMap) -> Result<Url> {
        let ask = |base| async move {
            let url = below(base, path);
            let request = self.request(Method::PUT, &url, headers).header(CONTENT_LENGTH, 0);
            let response = self.http.send(request).await.map_err(|error| error.context(url.authority()))?;
            if response.status() == StatusCode::TEMPORARY_REDIRECT {
                return redirected(&url, &response);
            }
            // A proxy may follow the redirect itself, and give a back end's answer to the empty load.
            let reply = self.read(response).await?;
            if reply.body["TxnId"].is_number() { Ok(url) } else { Err(reply.refusal()) }
        };
        first_reachable(&self.urls, ask).await.map_err(|error| error.context("loadUrl"))
    }

    /// Follows redirects, and logs in at each server.
    pub async fn call(&self, method: Method, mut url: Url, headers: &HeaderMap, body: Bytes) -> Result<Reply> {
        for _ in 0..MOST_REDIRECTS {
            let mut request = self.request(method.clone(), &url, headers);
            if method != Method::GET {
                request = request.header(CONTENT_LENGTH, body.len()).body(body.clone());
            }
            let response = self.http.send(request).await.map_err(|error| error.context(url.authority()))?;
            if response.status() != StatusCode::TEMPORARY_REDIRECT {
                return self.read(response).await;
            }
            url = redirected(&url, &response)?;
        }
        Err(Error::transient("the front ends redirect to each other without end"))
    }

    pub fn request(&self, method: Method, url: &Url, headers: &HeaderMap) -> RequestBuilder {
        let is_query = method == Method::GET;
        let request = self.http.request(method, url.clone()).headers(headers.clone());
        let request = request.basic_auth(&self.login.username, Some(self.login.password.expose()));
        // A front end refuses a load without this header.
        if is_query { request } else { request.header(EXPECT, "100-continue") }
    }

    pub async fn read(&self, response: Response) -> Result<Reply> {
        let (status, url) = (response.status(), response.url().clone());
        let text = self.http.text(response, LONGEST_REPLY).await?;
        match serde_json::from_str(&text) {
            Ok(body @ Value::Object(_)) if status.is_success() => Ok(Reply { url, body }),
            _ => Err(http::refusal(status, &text)),
        }
    }
}

fn below(base: &Url, path: &[&str]) -> Url {
    let mut url = base.clone();
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().push("api").extend(path);
    }
    url
}

fn redirected(from: &Url, response: &Response) -> Result<Url> {
    let location = response.headers().get(LOCATION).and_then(|location| location.to_str().ok());
    let to = location.and_then(|location| from.join(location).ok());
    let mut to = to.ok_or_else(|| Error::system("the server redirects to no valid address"))?;
    // Doris puts the password there.
    let _ = (to.set_username(""), to.set_password(None));
    if from.scheme() == "https" && to.scheme() != "https" {
        return Err(Error::user(format!(
            "the front end redirects to {} without TLS, which would show the password and the rows. Name a proxy that \
             follows the redirect itself, or accept that by writing http:// in loadUrl",
            to.authority()
        )));
    }
    Ok(to)
}
