//! Lets keys such as `a//b` through.
//!
//! The library's paths cannot have an empty part, and one such key would make its whole folder unlistable. So in a
//! listing an empty part becomes an invisible character, and in a request that becomes an empty part again.

use std::sync::LazyLock;

use async_trait::async_trait;
use drover_common::pattern;
use object_store::ClientOptions;
use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use regex::bytes::{Captures, Regex};

/// The word joiner, and the same in a URL.
const EMPTY_PART: &str = "\u{2060}";
const ESCAPED: &str = "%E2%81%A0";

#[derive(Clone, Debug)]
pub struct Connector {
    /// With the region. A request that was changed must be signed again.
    pub signer: Option<(std::sync::Arc<AwsCredential>, String)>,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Service { inner: ReqwestConnector::default().connect(options)?, connector: self.clone() }))
    }
}

#[derive(Debug)]
struct Service {
    inner: HttpClient,
    connector: Connector,
}

#[async_trait]
impl HttpService for Service {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let url = request.uri().to_string();
        let emptied = emptied(&url);
        if emptied != url {
            *request.uri_mut() = emptied.parse().map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))?;
            if let Some((credential, region)) = &self.connector.signer {
                request.headers_mut().remove("authorization");
                let signed = AwsAuthorizer::new(credential, "s3", region).try_authorize(&mut request, None);
                signed.map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))?;
            }
        }
        let response = self.inner.execute(request).await?;
        if !url.contains("list-type=2") {
            return Ok(response);
        }
        let (head, listing) = response.into_parts();
        Ok(HttpResponse::from_parts(head, filled(&listing.bytes().await?).into()))
    }
}

/// A part ends at a slash, which is escaped in a listing's prefix.
fn emptied(url: &str) -> String {
    static PART: LazyLock<regex::Regex> = LazyLock::new(|| pattern(&format!("(/|%2F|=)((?:{ESCAPED}(?:/|%2F))+)")));
    PART.replace_all(url, |found: &regex::Captures| found[0].replace(ESCAPED, "")).into_owned()
}

fn filled(listing: &[u8]) -> Vec<u8> {
    static KEY: LazyLock<Regex> = LazyLock::new(|| Regex::new("<(Key|Prefix)>([^<]*/)").expect("it is a constant"));
    let fill = |found: &Captures| {
        let parts = found[2].split_inclusive(|&byte| byte == b'/');
        let parts = parts.flat_map(|part| [if part == b"/" { EMPTY_PART.as_bytes() } else { b"" }, part]);
        [b"<", &found[1], b">"].into_iter().chain(parts).collect::<Vec<_>>().concat()
    };
    KEY.replace_all(listing, fill).into_owned()
}
