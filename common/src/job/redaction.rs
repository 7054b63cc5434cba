//! A job's text without its passwords, for people to read and to copy.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use super::variables::{Variables, is_secret};
use crate::{Result, pattern};

/// A password in a URL, among its options, or in Oracle's `thin:user/password@host`.
static LOGIN: LazyLock<Regex> = LazyLock::new(|| {
    let user = r"(?<user>:/+[^\s:/@]*:|:thin:[^\s/@]+/)(?<own>\S*)(?<at>@)";
    pattern(&format!(r"(?i){user}|(?<key>\b(?:\w*password|pwd|secretKey)=)(?<given>[^\s&]+)"))
});

pub struct Redacted {
    /// As JSON, with the variables filled in. Each secret is a variable that has no value.
    pub text: String,
    /// Those that are no part of a secret.
    pub params: BTreeMap<String, String>,
}

/// Puts what `hide` gives in the place of each password that is part of a URL.
pub fn hide_url_passwords(text: &str, mut hide: impl FnMut(&str) -> String) -> String {
    let replace = |found: &Captures| {
        let part = |name| found.name(name).map_or("", |part| part.as_str());
        [part("user"), part("key"), &hide(&[part("own"), part("given")].concat()), part("at")].concat()
    };
    LOGIN.replace_all(text, replace).into_owned()
}

pub fn redacted(text: &str, variables: &Variables) -> Result<Redacted> {
    let (mut root, mut secrets) = (Value::Object(super::read_document(text, variables)?.root), Vec::new());
    hide_secrets(&mut root, false, &mut secrets);
    let is_public = |name: &str, value: &str| {
        !is_secret(name) && !secrets.iter().any(|secret| secret.contains(value) || value.contains(secret))
    };
    let params = variables.iter().filter(|(name, value)| is_public(name, value));
    Ok(Redacted {
        // Every other `$` is a character by now, and must stay one if the text is submitted.
        text: format!("{root:#}").replace('$', r"\u0024").replace(MARK, "$"),
        params: params.map(|(name, value)| (name.clone(), value.clone())).collect(),
    })
}

/// Stands for the `$` of a secret's variable until the text is written. It is a character for private use.
const MARK: char = '\u{10fffd}';

fn hide_secrets(value: &mut Value, is_under_secret_key: bool, secrets: &mut Vec<String>) {
    let mut hide = |secret: &str| {
        secrets.extend((!secret.is_empty()).then(|| secret.to_owned()));
        if secret.is_empty() { String::new() } else { format!("{MARK}{{password{}}}", secrets.len()) }
    };
    match value {
        Value::String(text) if is_under_secret_key => *text = hide(text),
        Value::Number(number) if is_under_secret_key => *value = hide(&number.to_string()).into(),
        Value::String(text) => *text = hide_url_passwords(text, hide),
        Value::Array(items) => items.iter_mut().for_each(|item| hide_secrets(item, is_under_secret_key, secrets)),
        Value::Object(object) => object.iter_mut().for_each(|(key, item)| hide_secrets(item, is_secret(key), secrets)),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_password_is_left_however_it_was_given() {
        let text = r#"{"password": "${pw}", "pwd": 123456, "where": "k > ${start_key} and p = '\u0024x'", "urls": [
            "jdbc:mysql://u:in-url@h/d?password=as-option&a=1", "jdbc:oracle:thin:scott/tiger@h", "${whole}"]}"#;
        let variables = [("pw", "s3cret"), ("start_key", "77"), ("whole", "postgresql://u:in-variable@h")];
        let Redacted { text, params } =
            redacted(text, &variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into()).unwrap();
        for secret in ["s3cret", "123456", "in-url", "as-option", "tiger", "in-variable"] {
            assert!(!text.contains(secret), "{text}");
        }
        assert!(text.contains(r#""password": "${password1}""#) && text.contains(r"k > 77 and p = '\u0024x'"), "{text}");
        assert_eq!(params.keys().collect::<Vec<_>>(), ["start_key"]);
    }
}
