//! Keeps passwords that were typed in the wrong place out of error messages, which end up in logs.

use clap::error::{ContextKind, ContextValue};

const HIDDEN: &str = "***";

/// Any value may be a password, so only the names of flags and commands are repeated.
pub fn without_values(mut error: clap::Error) -> clap::Error {
    let is_word = |text: &str| text.len() <= 16 && text.bytes().all(|byte| byte.is_ascii_lowercase());
    for kind in [ContextKind::InvalidValue, ContextKind::InvalidArg, ContextKind::InvalidSubcommand] {
        let Some(ContextValue::String(text)) = error.get(kind) else { continue };
        let is_harmless = match kind {
            ContextKind::InvalidArg if error.kind() != clap::error::ErrorKind::UnknownArgument => true,
            ContextKind::InvalidArg => text.starts_with('-') && text.split('-').all(is_word),
            ContextKind::InvalidSubcommand => is_word(text),
            _ => text.is_empty(),
        };
        if !is_harmless {
            error.insert(kind, ContextValue::String(HIDDEN.to_owned()));
            error.remove(ContextKind::Suggested);
        }
    }
    error
}

/// For messages that quote an argument, such as a URL that was given for a file.
pub fn without_logins(message: &str) -> String {
    drover_common::job::hide_url_passwords(message, |_| HIDDEN.to_owned())
}
