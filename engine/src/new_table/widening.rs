//! One table for shards that declare their columns differently.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema};
use drover_common::Result;
use drover_connector_api::database::RenewingSession;
use drover_connector_api::schema::TableSchema;
use drover_connector_api::{Table, convert};

use super::definition::SourceCatalog;

/// The first table, with types that hold the values of all. `known` is of the first, and loses what holds for it alone.
pub async fn widest(
    tables: &[Table],
    known: &mut TableSchema,
    mut source_catalog: Option<(&SourceCatalog, &mut RenewingSession)>,
) -> Result<Table> {
    let declared = |table: &TableSchema, field: &FieldRef| Some(table.column(field.name())?.declared.clone());
    let mut fields = tables[0].schema.fields().to_vec();
    for (input, table) in tables.iter().enumerate().skip(1) {
        let theirs = match &mut source_catalog {
            Some((source_catalog, session)) => source_catalog.describe(session, input, table).await?,
            None => TableSchema::default(),
        };
        for (place, field) in fields.iter_mut().enumerate() {
            let Some(other) = counterpart(table, field.name(), place) else { continue };
            if field.data_type() != other.data_type()
                || convert::source_type(field) != convert::source_type(other)
                || declared(known, field) != declared(&theirs, other)
            {
                known.columns.retain(|column| column.name != *field.name());
                *field = without_limits(field, other);
            }
        }
    }
    Ok(Table { name: tables[0].name.clone(), schema: Arc::new(Schema::new(fields)) })
}

/// The column of `table` that goes where the first table's column at `place` goes.
fn counterpart<'a>(table: &'a Table, name: &str, place: usize) -> Option<&'a FieldRef> {
    let fields = table.schema.fields();
    let is_named = |field: &&FieldRef| field.name().to_lowercase() == name.to_lowercase();
    fields.get(place).filter(is_named).or_else(|| fields.iter().find(is_named)).or(fields.get(place))
}

/// A source's name for a type may hold a length or a precision, so it is dropped.
fn without_limits(field: &FieldRef, other: &FieldRef) -> FieldRef {
    Arc::new(match convert::widened(field, other).data_type() {
        DataType::Utf8 if convert::holds_numbers(field) && convert::holds_numbers(other) => {
            convert::number_field(field.name(), "numeric")
        }
        data_type => convert::field(field.name(), data_type.clone(), &convert::type_name(data_type)),
    })
}
