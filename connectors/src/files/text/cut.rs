//! Finds places in a plain file where a record certainly starts, so that it can be read in parallel.
//!
//! A line starts either a record or in the middle of a quoted cell. Both readings are followed from there, and
//! where they agree that a record starts, one does. They never agree in a stretch without quotes: then all the
//! text since the last cut is searched for quotes, which is fast just where there are few.

use std::io;

use super::dialect::Dialect;
use crate::files::store::Input;

const WINDOW_BYTES: u64 = 256 * 1024;
/// A search widens its window to this for long records, and gives up at a longer one.
const WIDEST_WINDOW: u64 = 16 * 1024 * 1024;

/// The starts of all parts but the first, which runs from 0 and takes in the title and header before `rows_start`.
pub fn cuts(file: &Input, dialect: &Dialect, rows_start: u64, part_bytes: u64) -> io::Result<Vec<u64>> {
    let parts = (file.size() + part_bytes / 2) / part_bytes;
    let (mut cuts, mut certain) = (Vec::new(), rows_start);
    for part in 1..parts {
        let wish = file.size() / parts * part;
        if wish <= certain {
            continue;
        }
        let cut = match where_readings_agree(file, dialect, wish)? {
            // To search a remote file would be to download it twice.
            None if file.is_local() => after_search(file, dialect, certain, wish)?,
            cut => cut,
        };
        match cut {
            Some(cut) if cut < file.size() => {
                cuts.push(cut);
                certain = cut;
            }
            // Another search would only stop at the same long record.
            _ if file.is_local() => break,
            _ => {}
        }
    }
    Ok(cuts)
}

fn window(file: &Input, start: u64, bytes: u64) -> io::Result<bytes::Bytes> {
    file.read(start..file.size().min(start + bytes))
}

fn where_readings_agree(file: &Input, dialect: &Dialect, from: u64) -> io::Result<Option<u64>> {
    let text = window(file, from, WINDOW_BYTES)?;
    let Some(line) = dialect.after_line(&text, 0, false) else { return Ok(None) };
    let Some(quote) = dialect.quote else { return Ok(Some(from + line as u64)) };
    let mut cells = Vec::new();
    let mut next = |text: &[u8], start| dialect.record(text, start, false, &mut cells).map(|record| record.next);
    let mut in_quotes = text.to_vec();
    in_quotes[line - 1] = quote;
    let (mut plain, mut quoted) = (Some(line), next(&in_quotes, line - 1));
    while let (Some(a), Some(b)) = (plain, quoted) {
        match a.cmp(&b) {
            std::cmp::Ordering::Equal => return Ok(Some(from + a as u64)),
            std::cmp::Ordering::Less => plain = next(&text, a),
            std::cmp::Ordering::Greater => quoted = next(&text, b),
        }
    }
    Ok(None)
}

/// Follows the records from `start`, where one begins, to the first that begins at or after `wish`.
fn after_search(file: &Input, dialect: &Dialect, mut start: u64, wish: u64) -> io::Result<Option<u64>> {
    let (mut cells, mut width) = (Vec::new(), WINDOW_BYTES);
    while start < wish {
        let text = window(file, start, width)?;
        let (mut at, goal) = (0, text.len().min((wish - start) as usize));
        while at < goal {
            // Every line before the next quote is a record.
            let plain = dialect.quote.and_then(|quote| memchr::memchr(quote, &text[at..goal])).unwrap_or(goal - at);
            let last_end = memchr::memrchr(dialect.ends[0], &text[at..at + plain.min(goal - at - 1)]);
            at += last_end.map_or(0, |end| end + 1);
            let Some(record) = dialect.record(&text, at, false, &mut cells) else { break };
            at = record.next;
        }
        match at {
            0 if width >= WIDEST_WINDOW => return Ok(None),
            0 => width *= 4,
            _ => {}
        }
        start += at as u64;
    }
    Ok(Some(start))
}
