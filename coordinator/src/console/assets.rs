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
    "wizard/channels.js", "wizard/chinese.js", "wizard/draft.js", "wizard/end.js", "wizard/ends.js", "wizard/fields.js",
    "wizard/files.js", "wizard/findings.js", "wizard/fit.js", "wizard/job_text.js", "wizard/mapping.js",
    "wizard/migration.js", "wizard/new_table.js", "wizard/one_table.js", "wizard/page.js", "wizard/passwords.js",
    "wizard/problems.js", "wizard/review.js", "wizard/schedule.js", "wizard/spelling.js", "wizard/storage.js",
    "wizard/submission.js", "wizard/tables.js", "wizard/variables.js",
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
