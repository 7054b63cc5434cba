//! The settings that go with each request. HTTP has no session, so a job's `SET` statements become these too.

use std::collections::BTreeMap;

use drover_common::{Error, Result};
use drover_connector_api::sql::{Token, TokenKind};

use super::{SYNTAX, quote};

pub type Settings = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Read,
    Write,
}

/// A value that Drover gives a setting, if the server has the setting.
pub struct Pin {
    pub name: &'static str,
    pub value: &'static str,
    /// Under another value, rows could be lost unseen. The others yield to the job, and to the account's limits.
    pub is_essential: bool,
    /// `None` is both.
    purpose: Option<Purpose>,
}

const fn essential(name: &'static str, value: &'static str, purpose: Option<Purpose>) -> Pin {
    Pin { name, value, is_essential: true, purpose }
}

const fn preferred(name: &'static str, value: &'static str, purpose: Purpose) -> Pin {
    Pin { name, value, is_essential: false, purpose: Some(purpose) }
}

/// Together they show each table as its merges would leave it.
pub const AS_IF_MERGED: [&str; 2] = ["final", "do_not_merge_across_partitions_select_final"];

const PINS: &[Pin] = &[
    // Each of these can end a result early, or leave rows out of it, with no error.
    essential("read_overflow_mode", "throw", None),
    essential("read_overflow_mode_leaf", "throw", None),
    essential("result_overflow_mode", "throw", None),
    essential("timeout_overflow_mode", "throw", None),
    essential("timeout_overflow_mode_leaf", "throw", None),
    essential("sort_overflow_mode", "throw", None),
    essential("group_by_overflow_mode", "throw", None),
    essential("distinct_overflow_mode", "throw", None),
    essential("set_overflow_mode", "throw", None),
    essential("join_overflow_mode", "throw", None),
    essential("transfer_overflow_mode", "throw", None),
    essential("limit", "0", None),
    essential("offset", "0", None),
    essential("skip_unavailable_shards", "0", None),
    essential("use_query_cache", "0", None),
    // Each of these can answer before the work is done.
    essential("async_insert", "0", Some(Purpose::Write)),
    essential("insert_distributed_sync", "1", Some(Purpose::Write)),
    preferred("mutations_sync", "2", Purpose::Write),
    // A split is one large insert, where DataX sends many small ones.
    preferred("max_partitions_per_insert_block", "0", Purpose::Write),
    preferred("input_format_null_as_default", "1", Purpose::Write),
    preferred(AS_IF_MERGED[0], "1", Purpose::Read),
    preferred(AS_IF_MERGED[1], "1", Purpose::Read),
    preferred("readonly", "2", Purpose::Read),
    preferred("cancel_http_readonly_queries_on_client_close", "1", Purpose::Read),
    preferred("output_format_json_quote_64bit_integers", "0", Purpose::Read),
];

pub fn pins(purpose: Purpose) -> impl Iterator<Item = &'static Pin> {
    PINS.iter().filter(move |pin| pin.purpose.is_none_or(|own| own == purpose))
}

pub fn is_set(sql: &str) -> bool {
    SYNTAX.tokens(sql).first().is_some_and(|word| word.is("set"))
}

/// Those of `SET a = 1, b = 'x'`.
pub fn parse(sql: &str) -> Result<Settings> {
    let malformed = || Error::user("ClickHouse has no session over HTTP, so this can only be SET name = value");
    let mut settings = Settings::new();
    for tokens in SYNTAX.statements(sql) {
        let (_, pairs) = tokens.split_first().filter(|(verb, _)| verb.is("set")).ok_or_else(malformed)?;
        for pair in pairs.split(|token| token.is(",")) {
            let [name @ Token { kind: TokenKind::Word, .. }, equals, first, rest @ ..] = pair else {
                return Err(malformed());
            };
            // These would be taken for parts of the request.
            if !equals.is("=") || name.is("query query_id database user password default_format session_id") {
                return Err(malformed());
            }
            let value = &sql[first.start..rest.last().unwrap_or(first).end()];
            settings.insert(name.text.to_owned(), quote::unquote(value));
        }
    }
    Ok(settings)
}
