//! What all relational connectors share: their job keys, JDBC URLs, sockets, and the planning of splits.
//!
//! Of a dialect, this knows only how it quotes and comments.
//! A job's `column`, `where` and `table` are SQL, and are never quoted.

mod alterations;
pub mod commits;
mod effects;
mod locate;
mod login;
mod mentions;
mod paging;
mod planning;
mod ranges;
mod reader;
mod repeatable;
mod resolver;
pub mod socket;
mod splitting;
mod steps;
mod tables;
pub mod tls;
mod tokens;
mod url;
mod write_mode;
mod writer;

pub use effects::Cascade;
pub use login::{Located, Login, addresses, first_reachable};
pub use mentions::tables_read;
pub use planning::TablePlanner;
pub use ranges::KeyRange;
pub use reader::{Input, ReaderKeys, Relation, SplitKey, trim_end};
pub use resolver::{Name, NameKind, Resolution, Resolved, Resolver, reached};
pub use splitting::{Size, Splitting};
pub use steps::transaction_bodies;
pub use tables::{name_parts, unquote};
pub use tokens::{Syntax, Token, TokenKind};
pub use url::{Host, JdbcUrl, scheme_of};
pub use write_mode::{respelled_key, split_write_mode};
pub use writer::{NamedTarget, Statement, TargetTable, WriterKeys};

#[cfg(test)]
fn read_keys<T>(
    parameter: serde_json::Value,
    read: impl FnOnce(&drover_common::Params) -> T,
) -> drover_common::Result<(T, Vec<String>)> {
    let findings = drover_common::job::Findings::default();
    let keys = read(&findings.params("parameter", parameter.as_object().unwrap()));
    Ok((keys, findings.finish()?))
}
