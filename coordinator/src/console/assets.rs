//! The console's files, which are part of the binary.

use axum::Router;
use axum::response::Html;
use axum::routing::get;
use http::header::CONTENT_TYPE;

macro_rules! embedded {
    ($($path:literal),* $(,)?) => { &[$(($path, include_str!(concat!("web/", $path)))),*] };
}

#[rustfmt::skip]
const FILES: &[(&str, &str)] = embedded![
    "api.js", "chinese.js", "confirm.js", "dom.js", "jobs.js", "language.js", "logo.svg", "main.js", "parts.js",
    "schedules.js", "workers.js",
    "job/charts.js", "job/controls.js", "job/definition.js", "job/dirty_rows.js", "job/page.js", "job/results.js",
    "job/split_map.js", "job/status.js", "job/breakdown.js", "job/effects.js",
    "style/base.css", "style/job.css", "style/parts.css", "style/wizard.css",
    "wizard/channels.js", "wizard/draft.js", "wizard/ends.js", "wizard/fit.js", "wizard/mapping.js", "wizard/page.js",
    "wizard/review.js", "wizard/storage.js", "wizard/submission.js", "wizard/variables.js", "wizard/chinese.js",
];

pub fn router() -> Router {
    let index = Router::new().route("/", get(Html(include_str!("web/index.html"))));
    FILES.iter().fold(index, |router, &(path, text)| {
        let content_type = match path.rsplit('.').next() {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            _ => "image/svg+xml",
        };
        router.route(&format!("/console/{path}"), get(([(CONTENT_TYPE, content_type)], text)))
    })
}
