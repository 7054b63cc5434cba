//! The few commands of the client protocol that a bulk copy needs, on `mysql_common`'s packets and logins.
//!
//! The drivers built on that crate allocate for every row and every text cell, and read an abandoned result to its
//! end. Here a row is lent as it came, and dropping a client closes its socket. No code here can open a file,
//! whatever a server asks for.

mod dump;
mod failure;
mod login;
mod packets;
mod rest;

use std::time::Duration;

use drover_common::Error;
use mysql_common::constants::{Command, StatusFlags};
use mysql_common::io::ParseBuf;
pub use mysql_common::packets::Column;

pub use failure::{Failure, Refusal, Result, optional};
use packets::Packets;

/// Asks the client for the data of a `LOAD DATA LOCAL`.
const SEND_FILE: u8 = 0xfb;
/// How much of that data goes into one packet.
const FILE_PACKET: usize = 256 * 1024;

pub struct Client {
    packets: Packets,
    /// Whether the server is waiting for a command.
    idle: bool,
}

/// The answer to a statement.
#[derive(Debug, Default)]
pub struct Reply {
    pub affected: u64,
    pub warnings: u16,
    /// Such as `Records: 3  Deleted: 0  Skipped: 0  Warnings: 0`, in the server's language.
    pub info: String,
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Option<String>>>,
}

impl Reply {
    /// A cell by its column's name.
    pub fn get(&self, row: usize, name: &str) -> Option<&str> {
        let column = self.columns.iter().position(|column| column.name_ref().eq_ignore_ascii_case(name.as_bytes()))?;
        self.rows.get(row)?.get(column)?.as_deref()
    }

    /// The first cell of the first row.
    pub fn value<T: std::str::FromStr>(&self) -> Option<T> {
        self.rows.first()?.first()?.as_ref()?.parse().ok()
    }

    /// All cells but NULLs, row by row.
    pub fn into_values(self) -> impl Iterator<Item = String> {
        self.rows.into_iter().flatten().flatten()
    }
}

impl Client {
    pub fn is_mariadb(&self) -> bool {
        self.packets.is_mariadb
    }

    pub fn set_patience(&mut self, patience: Duration) {
        self.packets.patience = patience;
    }

    /// Runs a statement with a small result.
    pub async fn query(&mut self, sql: &str) -> Result<Reply> {
        self.send(sql.as_bytes()).await?;
        self.reply_with_rows().await
    }

    /// Runs a statement, and drops any rows.
    pub async fn execute(&mut self, sql: &str) -> Result<Reply> {
        self.send(sql.as_bytes()).await?;
        self.reply().await
    }

    /// Starts a statement. [`Client::reply`] must come next.
    pub async fn send(&mut self, sql: &[u8]) -> Result<()> {
        self.command(Command::COM_QUERY, sql).await
    }

    /// Starts a `LOAD DATA LOCAL` of `data`. Unless this fails, [`Client::reply`] must come next.
    pub async fn send_load(&mut self, sql: &str, data: &[u8], largest_packet: usize) -> Result<()> {
        self.send(sql.as_bytes()).await?;
        if self.packets.read().await?.first() != Some(&SEND_FILE) {
            return Err(Failure::garbled());
        }
        for part in data.chunks(FILE_PACKET.min(largest_packet / 2).max(1)) {
            self.packets.write(part).await?;
        }
        self.packets.write(&[]).await
    }

    pub async fn reply(&mut self) -> Result<Reply> {
        self.finish(false).await
    }

    /// In place of [`Client::reply`], for a small result.
    pub async fn reply_with_rows(&mut self) -> Result<Reply> {
        self.finish(true).await
    }

    /// The columns that a statement would return. The server checks its names and rights, but does not run it.
    pub async fn describe(&mut self, sql: &str) -> Result<Vec<Column>> {
        let (statement, columns) = self.prepare(sql).await?;
        self.close(statement).await?;
        Ok(columns)
    }

    /// Runs a query whose rows [`Client::row`] then gives, in the binary form: it has every digit of a `FLOAT`.
    pub async fn start(&mut self, sql: &str) -> Result<(u32, Vec<Column>)> {
        let (statement, _) = self.prepare(sql).await?;
        let no_cursor_once = [0, 1, 0, 0, 0];
        self.command(Command::COM_STMT_EXECUTE, &[&statement.to_le_bytes()[..], &no_cursor_once].concat()).await?;
        let count = ParseBuf(self.packets.read().await?).checked_eat_lenenc_int().ok_or_else(Failure::garbled)?;
        Ok((statement, self.columns(count).await?))
    }

    /// `None` once the server has said that there are no more. Then [`Client::close`] the statement.
    #[inline]
    pub async fn row(&mut self) -> Result<Option<&[u8]>> {
        Ok(Some(self.packets.read().await?).filter(|packet| !is_end(packet)))
    }

    pub async fn close(&mut self, statement: u32) -> Result<()> {
        self.command(Command::COM_STMT_CLOSE, &statement.to_le_bytes()).await?;
        self.idle = true;
        Ok(())
    }

    async fn command(&mut self, command: Command, argument: &[u8]) -> Result<()> {
        self.idle = false;
        self.packets.command(command as u8, argument).await
    }

    async fn prepare(&mut self, sql: &str) -> Result<(u32, Vec<Column>)> {
        self.command(Command::COM_STMT_PREPARE, sql.as_bytes()).await?;
        let &[0, a, b, c, d, low, high, marks_low, marks_high, ..] = self.packets.read().await? else {
            return Err(Failure::garbled());
        };
        if [marks_low, marks_high] != [0, 0] {
            return Err(Failure::Broken(Error::user("the SQL has a ? outside quotes, and no value to put there")));
        }
        Ok((u32::from_le_bytes([a, b, c, d]), self.columns(u16::from_le_bytes([low, high]).into()).await?))
    }

    async fn columns(&mut self, count: u64) -> Result<Vec<Column>> {
        let mut columns = Vec::new();
        for _ in 0..count {
            columns.push(ParseBuf(self.packets.read().await?).parse(()).map_err(|_| Failure::garbled())?);
        }
        if count > 0 && !is_end(self.packets.read().await?) {
            return Err(Failure::garbled());
        }
        Ok(columns)
    }

    /// Reads all results of a statement, and returns the last.
    async fn finish(&mut self, keep_rows: bool) -> Result<Reply> {
        loop {
            let result = self.result(keep_rows).await;
            let more =
                result.as_ref().is_ok_and(|(_, status)| status & StatusFlags::SERVER_MORE_RESULTS_EXISTS.bits() != 0);
            if !more {
                self.idle = !matches!(result, Err(Failure::Broken(_)));
                return result.map(|(reply, _)| reply);
            }
        }
    }

    async fn result(&mut self, keep_rows: bool) -> Result<(Reply, u16)> {
        let count = match self.packets.read().await? {
            [0, done @ ..] => return parse_done(ParseBuf(done)).ok_or_else(Failure::garbled),
            [SEND_FILE, ..] => {
                return Err(Failure::Broken(Error::user("the server asked for a local file, and Drover sends none")));
            }
            packet => ParseBuf(packet).checked_eat_lenenc_int().ok_or_else(Failure::garbled)?,
        };
        let mut reply = Reply { columns: self.columns(count).await?, ..Reply::default() };
        loop {
            match self.packets.read().await? {
                &[0xfe, _, _, low, high] => return Ok((reply, u16::from_le_bytes([low, high]))),
                row if keep_rows => reply.rows.push(parse_text_row(ParseBuf(row)).ok_or_else(Failure::garbled)?),
                _ => {}
            }
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if self.idle {
            self.packets.quit();
        }
    }
}

#[inline]
fn is_end(packet: &[u8]) -> bool {
    matches!(packet, [0xfe, _, _, _, _])
}

fn parse_done(mut packet: ParseBuf) -> Option<(Reply, u16)> {
    let (affected, _last_id) = (packet.checked_eat_lenenc_int()?, packet.checked_eat_lenenc_int()?);
    let (status, warnings) = (packet.checked_eat_u16_le()?, packet.checked_eat_u16_le()?);
    let info = String::from_utf8_lossy(packet.checked_eat_lenenc_str().unwrap_or_default()).into();
    Some((Reply { affected, warnings, info, ..Reply::default() }, status))
}

fn parse_text_row(mut packet: ParseBuf) -> Option<Vec<Option<String>>> {
    const NULL: u8 = 0xfb;
    let mut cells = Vec::new();
    while let Some(&first) = packet.0.first() {
        cells.push(if first == NULL {
            packet.skip(1);
            None
        } else {
            Some(String::from_utf8_lossy(packet.checked_eat_lenenc_str()?).into())
        });
    }
    Some(cells)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_server_that_asks_for_a_file_gets_only_the_rows_being_loaded() {
        let (near, far) = tokio::io::duplex(4096);
        let [packets, mut server] =
            [near, far].map(|stream| Packets::new(Box::new(stream), String::new(), Duration::from_secs(600)));
        let mut client = Client { packets, idle: true };
        let request = [&[SEND_FILE], file!().as_bytes()].concat();

        server.write(&request).await.unwrap();
        client.send_load("load", b"rows", 1024).await.unwrap();
        for expected in [&b"\x03load"[..], b"rows", b""] {
            assert_eq!(server.read().await.unwrap(), expected);
        }

        server.write(&request).await.unwrap();
        assert!(client.query("select 1").await.unwrap_err().at("").to_string().contains("Drover sends none"));
        drop(client);
        assert_eq!(server.read().await.unwrap(), b"\x03select 1");
        assert!(server.read().await.is_err());
    }
}
