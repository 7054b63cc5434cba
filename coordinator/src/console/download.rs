//! A job's dirty rows as a file: JSON Lines, which is exact, or CSV, which is safe to open in a spreadsheet.

use std::sync::LazyLock;

use axum::Router;
use axum::response::IntoResponse;
use axum::routing::post;
use drover_common::client::Coordinators;
use drover_common::pattern;
use drover_connector_api::DirtyRow;
use drover_proto::ListDirtyRowsRequest;
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use regex::Regex;
use serde::Deserialize;
use tonic::Status;

use super::calls::{Body, Caller, Refusal};

pub fn router() -> Router<Coordinators> {
    let csv = async |caller, body| Ok::<_, Refusal>(file("text/csv; charset=utf-8", csv(&rows(caller, body).await?)?));
    let lines = async |caller, body| {
        let lines = rows(caller, body).await?.into_iter().map(|row| row + "\n");
        Ok::<_, Refusal>(file("application/jsonl", lines.collect()))
    };
    Router::new().route("/api/dirty-rows.csv", post(csv)).route("/api/dirty-rows.jsonl", post(lines))
}

fn file(content_type: &'static str, text: String) -> impl IntoResponse {
    ([(CONTENT_TYPE, content_type), (CONTENT_DISPOSITION, "attachment")], text)
}

/// All that the store keeps, which is bounded.
async fn rows(caller: Caller, body: Body<ListDirtyRowsRequest>) -> Result<Vec<String>, Refusal> {
    let (mut request, mut rows) = (body?.0, Vec::new());
    loop {
        let page = caller.call(request.clone(), |way, request| async { way.jobs().list_dirty_rows(request).await });
        let page = page.await?;
        rows.extend(page.rows);
        if page.next_page_token.is_empty() {
            return Ok(rows);
        }
        request.page_token = page.next_page_token;
    }
}

#[derive(Deserialize)]
struct Line {
    split: String,
    #[serde(flatten)]
    row: DirtyRow,
}

/// NULL is an empty cell without quotes. Excel takes the file for UTF-8 only if it starts with a byte order mark.
fn csv(rows: &[String]) -> Result<String, Refusal> {
    let lines: Vec<Line> = rows
        .iter()
        .map(|row| serde_json::from_str(row))
        .collect::<Result<_, _>>()
        .map_err(|_| Refusal(Status::internal("a stored dirty row is unreadable")))?;
    let width = lines.iter().map(|line| line.row.values.len()).max().unwrap_or_default();
    let mut text = "\u{feff}split,column,reason".to_owned();
    text.extend((1..=width).map(|place| format!(",value {place}")));
    for Line { split, row } in lines {
        let cells = [Some(split), row.column, Some(row.reason)].into_iter().chain(row.values);
        text += "\r\n";
        text += &cells.map(|value| value.as_deref().map(cell).unwrap_or_default()).collect::<Vec<_>>().join(",");
    }
    Ok(text + "\r\n")
}

/// Puts `'` before whatever a spreadsheet could run as a formula. Where `;` or a tab is taken for the separator,
/// quotes are passed over, so a cell may also start inside a value.
fn cell(value: &str) -> String {
    static FORMULA: LazyLock<Regex> = LazyLock::new(|| pattern(r#"((?:^|[;\t\r\n])[\s"\p{C}]*)([=+\-@＝＋－＠])"#));
    let is_number = value.parse::<f64>().is_ok_and(f64::is_finite);
    let defused = if is_number { value.into() } else { FORMULA.replace_all(value, "$1'$2") };
    format!("\"{}\"", defused.replace('"', "\"\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_can_start_a_formula() {
        #[rustfmt::skip]
        let cases = [
            ("=1+1", "'=1+1"), ("@SUM(A1)", "'@SUM(A1)"), ("-1+A1", "'-1+A1"), (" \t＝1", " \t'＝1"), ("-inf", "'-inf"),
            ("a;=1;+2", "a;'=1;'+2"), ("a\r\n=1", "a\r\n'=1"), ("a;\"=1", "a;\"\"'=1"),
            ("-1.5", "-1.5"), ("2024-02-29", "2024-02-29"), ("a=b", "a=b"), ("", ""),
        ];
        for (value, written) in cases {
            assert_eq!(cell(value), format!("\"{written}\""));
        }
    }
}
