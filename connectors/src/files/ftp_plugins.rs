//! DataX's `ftpreader` and `ftpwriter`: the text plugins, on a server that keys of their own name.

use std::sync::Arc;

use drover_common::{Params, Result};
use drover_connector_api::{Context, Sink, Source};

use super::find::Wildcards;
use super::sink::FileSink;
use super::source::FileSource;
use super::text::{TextIn, TextOut};

pub fn reader(params: &Params, context: &Context) -> Result<Box<dyn Source>> {
    params.accept(&["fileFormat", "maxTraversalLevel"]);
    FileSource::make(params, context, Arc::new(TextIn::new(params)), Some(&server(params)), Wildcards::AcrossFolders)
}

pub fn writer(params: &Params, context: &Context) -> Result<Box<dyn Sink>> {
    let is_csv = params.choice("fileFormat", &[("text", false), ("csv", true)]).unwrap_or_default();
    FileSink::make(params, context, Box::new(TextOut::plain(params, is_csv)), Some(&server(params)), Vec::new())
}

/// As a URL.
fn server(params: &Params) -> String {
    params.required_text("protocol");
    let protocol = params.choice("protocol", &[("ftp", "ftp"), ("ftps", "ftps"), ("sftp", "sftp")]).unwrap_or("sftp");
    if params.texts("path").iter().any(|path| path.contains("://")) {
        params.refuse("path", "must be a path on host, not a URL");
    }
    let host = params.required_text("host");
    let host = if host.trim().parse::<std::net::Ipv6Addr>().is_ok() { format!("[{}]", host.trim()) } else { host };
    let port = params.number::<u16>("port").map(|port| format!(":{port}")).unwrap_or_default();
    format!("{protocol}://{}{port}", host.trim())
}
