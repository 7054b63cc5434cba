//! Keeps other sites from driving the console through a user's browser, and the console from loading anything else.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use tonic::Status;

use super::calls::Refusal;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// The names under which the console answers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hosts {
    /// There is no token, and another site could point its own name at this machine.
    Loopback,
    /// The token is kept by the console's own pages, so a site under another name has none.
    Any,
}

pub async fn check(State(hosts): State<Hosts>, request: Request, next: Next) -> Response {
    let mut response = match refusal(hosts, request.method(), request.headers()) {
        Some(why) => Refusal(Status::permission_denied(why)).into_response(),
        None => next.run(request).await,
    };
    let headers = HEADERS.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}

fn refusal(hosts: Hosts, method: &Method, headers: &HeaderMap) -> Option<&'static str> {
    let header = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = header("host").unwrap_or_default();
    if hosts == Hosts::Loopback && !is_loopback(host) {
        return Some("without DROVER_TOKEN the console answers only as localhost, 127.0.0.1 or [::1]");
    }
    let is_own = match (header("sec-fetch-site"), header("origin")) {
        // A link from elsewhere may open a page, which changes nothing.
        _ if matches!(*method, Method::GET | Method::HEAD) => true,
        // The browser's own word holds even where a proxy has changed the Host.
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, named)| named.eq_ignore_ascii_case(host)),
        (None, None) => true,
    };
    (!is_own).then_some("the console takes no calls from the pages of other sites")
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(hosts: Hosts, headers: &[(&'static str, &'static str)]) -> bool {
        let pair = |&(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value));
        refusal(hosts, &Method::POST, &headers.iter().map(pair).collect()).is_none()
    }

    #[test]
    fn without_a_token_only_loopback_names_are_answered() {
        for host in ["localhost:7471", "LOCALHOST", "127.0.0.2:1", "[::1]:7471"] {
            assert!(admits(Hosts::Loopback, &[("host", host)]), "{host}");
        }
        for host in ["site.example:7471", "localhost.site.example", "127.0.0.1.site.example", "0.0.0.0", ""] {
            assert!(!admits(Hosts::Loopback, &[("host", host)]), "{host}");
            assert!(admits(Hosts::Any, &[("host", host)]), "{host}");
        }
    }

    #[test]
    fn a_call_from_another_origin_is_refused_even_on_the_same_machine() {
        let host = ("host", "localhost:7471");
        assert!(admits(Hosts::Any, &[host, ("origin", "http://localhost:7471")]));
        assert!(admits(Hosts::Any, &[host, ("origin", "https://proxy.example"), ("sec-fetch-site", "same-origin")]));
        for header in [("origin", "http://localhost:3000"), ("origin", "null"), ("sec-fetch-site", "same-site")] {
            assert!(!admits(Hosts::Any, &[host, header]), "{header:?}");
        }
    }
}
