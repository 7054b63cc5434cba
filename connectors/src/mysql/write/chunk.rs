//! Some megabytes of rows as `LOAD DATA` text, kept until the server has taken them.

use std::ops::Range;

use arrow::array::RecordBatch;

use super::statements::Statements;

pub const NULL: &[u8] = b"\\N";
/// Begins a cell that is SQL and not a value. No escaped text does.
pub const EXPRESSION: &[u8] = b"\\E";

#[derive(Default)]
pub struct Chunk {
    pub text: Vec<u8>,
    /// It has an expression, or a NULL for a `NOT NULL` column, so it must not go by `LOAD DATA`.
    pub needs_insert: bool,
    rows: Vec<Row>,
    /// What the rows were before they were cast, should one turn out dirty.
    batches: Vec<RecordBatch>,
    batch_bytes: usize,
}

struct Row {
    end: usize,
    batch: usize,
    place: usize,
}

/// The escapes are those of a string in SQL too.
pub fn push_escaped(bytes: &[u8], out: &mut Vec<u8>) {
    let mut start = 0;
    for special in memchr::memchr3_iter(b'\\', b'\t', b'\n', bytes) {
        out.extend_from_slice(&bytes[start..special]);
        out.extend_from_slice(match bytes[special] {
            b'\t' => b"\\t",
            b'\n' => b"\\n",
            _ => b"\\\\",
        });
        start = special + 1;
    }
    out.extend_from_slice(&bytes[start..]);
}

/// Appends an escaped cell as the inside of a string in SQL.
pub fn push_quoted(cell: &[u8], sql: &mut Vec<u8>) {
    for part in cell.split_inclusive(|byte| *byte == b'\'') {
        sql.extend_from_slice(part);
        sql.extend(part.last().filter(|byte| **byte == b'\''));
    }
}

impl Chunk {
    /// Turns the tab after the last cell into the end of a row, which has this `place` in its batch.
    #[inline]
    pub fn end_row(&mut self, place: usize) {
        self.text.pop();
        self.text.push(b'\n');
        self.rows.push(Row { end: self.text.len(), batch: self.batches.len(), place });
    }

    pub fn end_batch(&mut self, batch: RecordBatch) {
        if self.rows.last().is_some_and(|row| row.batch == self.batches.len()) {
            self.batch_bytes += batch.get_array_memory_size();
            self.batches.push(batch);
        }
    }

    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    /// Whether its text has this size, or the batches behind it take far more.
    pub fn reaches(&self, bytes: usize) -> bool {
        self.text.len() >= bytes || self.batch_bytes >= 4 * bytes
    }

    pub fn clear(&mut self) {
        self.text.clear();
        self.rows.clear();
        self.batches.clear();
        self.batch_bytes = 0;
        self.needs_insert = false;
    }

    /// A batch of one row, as it came from the reader.
    pub fn original(&self, row: usize) -> RecordBatch {
        let Row { batch, place, .. } = self.rows[row];
        self.batches[batch].slice(place, 1)
    }

    /// Writes an `INSERT` of as many of `rows` as fit into `most` bytes, and returns their number.
    pub fn insert(&self, rows: Range<usize>, statements: &Statements, most: usize, sql: &mut Vec<u8>) -> usize {
        sql.clear();
        sql.extend_from_slice(statements.insert_start.as_bytes());
        let mut count = 0;
        for row in rows {
            let (before, start) = (sql.len(), row.checked_sub(1).map_or(0, |last| self.rows[last].end));
            sql.extend_from_slice(if count == 0 { b"(" } else { b",(" });
            push_values(&self.text[start..self.rows[row].end], &statements.quotes, sql);
            if sql.len() + statements.insert_end.len() > most {
                sql.truncate(before);
                break;
            }
            count += 1;
        }
        sql.extend_from_slice(statements.insert_end.as_bytes());
        count
    }
}

fn push_values(line: &[u8], quotes: &[(&str, &str)], sql: &mut Vec<u8>) {
    let (mut start, has_quote) = (0, memchr::memchr(b'\'', line).is_some());
    for (end, (open, close)) in memchr::memchr2_iter(b'\t', b'\n', line).zip(quotes) {
        let cell = &line[start..end];
        if cell == NULL {
            sql.extend_from_slice(b"NULL");
        } else if let Some(expression) = cell.strip_prefix(EXPRESSION) {
            sql.extend_from_slice(expression);
        } else {
            sql.extend_from_slice(open.as_bytes());
            if has_quote {
                push_quoted(cell, sql);
            } else {
                sql.extend_from_slice(cell);
            }
            sql.extend_from_slice(close.as_bytes());
        }
        sql.push(if line[end] == b'\t' { b',' } else { b')' });
        start = end + 1;
    }
}
