//! The columns of a query that is not run.
//!
//! The driver would ask with named statements, and keep those with which it looks up types. Behind a pooler they
//! would be left to other clients. So an unnamed statement is described, and types are looked up by a plain query.

use bytes::BytesMut;
use drover_common::Error;
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;
use tokio_postgres::fallible_iterator::FallibleIterator;
use tokio_postgres::types::{Kind, Type};

use super::{Answer, Connection, Fault, Record};

/// A column of a query.
#[derive(Clone, Debug)]
pub struct Described {
    pub name: String,
    /// For a domain, its base type. Its kind has no enum's labels and no composite's fields.
    pub type_: Type,
    pub modifier: i32,
}

impl Connection {
    /// The columns of each query, without running any. Their tables stay locked until the transaction ends.
    /// If any query fails, the others' columns are left without their user-defined types.
    pub async fn describe(&mut self, queries: &[String]) -> Result<Vec<Result<Vec<Described>, Fault>>, Fault> {
        self.send_describe(queries)?;
        let answers = self.last_answers(queries.len()).await?;
        self.described(answers).await
    }

    /// The first half of [`Self::describe`]. Each query has an answer.
    pub fn send_describe(&mut self, queries: &[String]) -> Result<(), Fault> {
        self.link.wire.lock().descriptions = Some(Vec::new());
        for sql in queries {
            let mut request = BytesMut::new();
            frontend::parse("", sql, [], &mut request).map_err(Error::user)?;
            frontend::describe(b'S', "", &mut request).map_err(Error::user)?;
            frontend::sync(&mut request);
            self.link.wire.lock().substitute = Some(request.freeze());
            self.send("");
        }
        Ok(())
    }

    /// The second half, from those answers.
    pub async fn described(
        &mut self,
        answers: Vec<Result<Answer, Fault>>,
    ) -> Result<Vec<Result<Vec<Described>, Fault>>, Fault> {
        let mut messages = self.link.wire.lock().descriptions.take().unwrap_or_default().into_iter();
        let mut described: Vec<_> =
            answers.into_iter().map(|answer| answer.and_then(|_| columns_in(messages.next()))).collect();
        if described.iter().all(Result::is_ok) {
            self.fill_in_types(described.iter_mut().flatten().flatten().collect()).await?;
        }
        Ok(described)
    }

    async fn fill_in_types(&mut self, mut columns: Vec<&mut Described>) -> Result<(), Fault> {
        columns.retain(|column| Type::from_oid(column.type_.oid()).is_none());
        let oids = columns.iter().map(|column| column.type_.oid()).filter(|oid| !self.types.contains_key(oid));
        let unknown: Vec<String> = oids.map(|oid| oid.to_string()).collect();
        if !unknown.is_empty() {
            self.send(&format!(
                "SELECT t.oid, t.typname, nspname, t.typtype, e.oid, e.typname FROM pg_catalog.pg_type t \
                 JOIN pg_catalog.pg_namespace n ON n.oid = t.typnamespace \
                 LEFT JOIN pg_catalog.pg_type e ON e.oid = t.typelem AND t.typlen = -1 \
                 WHERE t.oid = ANY ('{{{}}}'::oid[])",
                unknown.join(",")
            ));
            let rows = self.last_answers(1).await?.remove(0)?.rows;
            self.types.extend(rows.iter().map(|row| (row.number(0), type_in(row))));
        }
        for column in columns {
            let dropped = || Error::transient(format!("the type of column {} has just been dropped", column.name));
            column.type_ = self.types.get(&column.type_.oid()).ok_or_else(dropped)?.clone();
        }
        Ok(())
    }
}

fn columns_in(message: Option<BytesMut>) -> Result<Vec<Described>, Fault> {
    let unreadable =
        |why: &dyn std::fmt::Display| Error::system(format!("cannot read the names of the columns: {why}"));
    let mut message = message.ok_or_else(|| unreadable(&"the server sent none"))?;
    let Some(Message::RowDescription(body)) = Message::parse(&mut message).map_err(|why| unreadable(&why))? else {
        return Ok(Vec::new());
    };
    let columns = body.fields().map(|field| {
        let type_ = simple_type(field.type_oid(), "unknown");
        Ok(Described { name: field.name().to_owned(), type_, modifier: field.type_modifier() })
    });
    Ok(columns.collect().map_err(|why| unreadable(&why))?)
}

fn simple_type(oid: u32, name: &str) -> Type {
    Type::from_oid(oid).unwrap_or_else(|| Type::new(name.to_owned(), oid, Kind::Simple, String::new()))
}

fn type_in(row: &Record) -> Type {
    let kind = match row.text(3) {
        "e" => Kind::Enum(Vec::new()),
        "c" => Kind::Composite(Vec::new()),
        "p" => Kind::Pseudo,
        _ if row.get(4).is_some() => Kind::Array(simple_type(row.number(4), row.text(5))),
        _ => Kind::Simple,
    };
    Type::new(row.text(1).to_owned(), row.number(0), kind, row.text(2).to_owned())
}
