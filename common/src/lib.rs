//! What every part of Drover shares: the typed job, errors, secrets and telemetry.

pub mod error;
pub mod failpoint;
pub mod job;
pub mod secret;
pub mod work;

pub use error::{Error, ErrorKind, Result};
pub use job::{Job, Params};
pub use secret::Secret;
