//! What etcd's errors mean, and which of them may pass.

use drover_common::Error;
use drover_common::error::with_causes;
use tonic::Code;

/// Told by the text, since etcd's election service passes these errors on without their codes, some in other words.
pub fn has_stale_token(error: &etcd_client::Error) -> bool {
    let phrases =
        ["invalid auth token", "revision of auth store is old", "revision in header is old", "user name is empty"];
    matches!(error, etcd_client::Error::GRpcStatus(status) if mentions(status.message(), &phrases))
}

/// Such a request is turned away before etcd does any of it.
pub fn is_too_large(message: &str) -> bool {
    mentions(message, &["request is too large", "too many operations", "message larger than max"])
}

pub fn classify(endpoints: &str, error: etcd_client::Error) -> Error {
    use etcd_client::Error::{GRpcStatus, InvalidArgs, InvalidUri};
    let (is_lasting, reason) = match &error {
        GRpcStatus(status) if mentions(status.message(), &["database space exceeded", "etcdserver: no space"]) => {
            return Error::system(format!(
                "etcd at {endpoints} is full: its database space is exceeded. Compact and defragment it, or raise its \
                 quota, and then run `etcdctl alarm disarm`"
            ));
        }
        GRpcStatus(status) if status.message().contains("user name is empty") => {
            return Error::system(format!(
                "etcd at {endpoints} asks for a login: give --etcd-user and --etcd-password"
            ));
        }
        GRpcStatus(status) => {
            let cause = std::error::Error::source(status).map(with_causes);
            let is_refusal = matches!(status.code(), Code::InvalidArgument | Code::PermissionDenied | Code::DataLoss)
                || is_too_large(status.message());
            (is_refusal && !has_stale_token(&error), cause.unwrap_or_else(|| status.message().to_owned()))
        }
        other => (matches!(other, InvalidArgs(_) | InvalidUri(_)), with_causes(other)),
    };
    let message = format!("etcd at {endpoints}: {reason}");
    if is_lasting { Error::system(message) } else { Error::transient(message) }
}

fn mentions(message: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| message.contains(phrase))
}
