//! A writer's `partitionBy`: which folder each row belongs in.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use drover_common::{Error, Result};
use drover_connector_api::Rejects;
use drover_connector_api::convert::{self, Faults, Printer, Reason, Rules, nested, type_name};

use super::names::folder_name;
use crate::files::encoding::{Encoding, Form};

/// Of one split.
const MOST_PARTITIONS: usize = 100_000;
/// Bytes that UTF-8 lacks: one ends each value of a row's key, and one stands for NULL.
const END: u8 = 0xff;
const NULL: u8 = 0xfe;

/// A partition column.
#[derive(Clone)]
pub struct Key {
    /// In the source.
    pub place: usize,
    /// As the target has it.
    pub field: Field,
}

#[derive(Clone)]
pub struct Partitioning {
    pub keys: Vec<Key>,
    /// Of the files, which hold the other columns.
    pub form: Form,
    /// How the target spells a value of a type, given its exact text.
    pub spell: fn(&DataType, &str) -> Result<String, Reason>,
}

impl Partitioning {
    /// `names` are the source's, unless the writer declares every column.
    pub fn new(form: &Form, source: &Schema, names: &[String]) -> Result<Self> {
        let mut fields = source.fields().to_vec();
        let places =
            (form.declared.len() == fields.len() && !names.is_empty()).then(|| form.places(source)).transpose()?;
        for (field, &place) in fields.iter_mut().zip(places.iter().flatten()) {
            *field = Field::new(&form.declared[place].name, form.declared[place].data_type.clone(), true).into();
        }
        let mut keys = Vec::<Key>::new();
        for name in names {
            let refusal = |why: String| Error::user(format!("partitionBy: {name} {why}"));
            let place = nested::place_of(&fields, name).ok_or_else(|| {
                let known: Vec<&str> = fields.iter().take(20).map(|field| field.name().as_str()).collect();
                refusal(format!("is not one of the columns {}", known.join(", ")))
            })?;
            let field = fields[place].as_ref().clone().with_nullable(true);
            match field.data_type() {
                _ if keys.iter().any(|key| key.place == place) => return Err(refusal("is named twice".into())),
                _ if name.starts_with('.') => return Err(refusal("would make hidden folders; rename it".into())),
                kind if kind.is_nested() || *kind == DataType::Binary => {
                    return Err(refusal(format!("is {}, which a folder's name cannot hold", type_name(kind))));
                }
                _ => keys.push(Key { place, field }),
            }
        }
        if keys.len() == fields.len() && !keys.is_empty() {
            return Err(Error::user("partitionBy names every column, and leaves none for the files"));
        }
        let mut form = form.clone();
        if places.is_some() {
            form.declared.retain(|column| keys.iter().all(|key| *key.field.name() != column.name));
        }
        Ok(Self { keys, form, spell: |_, text| Ok(text.to_owned()) })
    }

    pub fn encoding(&self, source: &SchemaRef) -> Result<Encoding> {
        self.form.encoding_without(source, &self.keys.iter().map(|key| key.place).collect::<Vec<_>>())
    }

    /// The name and type of the column that takes each of the source's. It refuses what cannot be written.
    pub fn targets(&self, source: &SchemaRef) -> Result<Vec<(String, String)>> {
        let (mut targets, mut keys) = (self.encoding(source)?.targets(), self.keys.clone());
        keys.sort_by_key(|key| key.place);
        for Key { place, field } in keys {
            let given = source.project(&[place]).map_err(Error::internal)?;
            convert::Caster::new(&given.into(), std::slice::from_ref(field.data_type()), &self.form.rules)?;
            targets.insert(place, (field.name().clone(), type_name(field.data_type())));
        }
        Ok(targets)
    }
}

/// Numbers the partitions of one split as they come.
#[derive(Default)]
pub struct Grouping {
    /// By their numbers, as paths below the table's folder.
    pub folders: Vec<String>,
    by_folder: HashMap<String, u32>,
    by_key: HashMap<Vec<u8>, u32>,
}

impl Grouping {
    /// The rows whose values can name a folder, and the partition of each. The others go to the rejects.
    pub fn group(
        &mut self,
        partitioning: &Partitioning,
        source: &Schema,
        batch: &RecordBatch,
        rejects: &mut Rejects,
    ) -> Result<(RecordBatch, Vec<u32>)> {
        let (keys, mut faults) = (&partitioning.keys, Faults::default());
        let cast = |Key { place, field }: &Key| match (source.field(*place), batch.column(*place)) {
            (given, array) if given.data_type() == field.data_type() => Ok(array.clone()),
            (given, array) => convert::cast(given, array, field.data_type(), &partitioning.form.rules, &mut faults),
        };
        let arrays = keys.iter().map(cast).collect::<Result<Vec<_>>>()?;
        let rules = Rules::exact();
        let printers = keys.iter().zip(&arrays).map(|(key, array)| Printer::new(&key.field, array, &rules));
        let printers = printers.collect::<Result<Vec<_>>>()?;
        let (mut partitions, mut key) = (Vec::with_capacity(batch.num_rows()), Vec::new());
        for row in 0..batch.num_rows() {
            key.clear();
            for (printer, column) in printers.iter().zip(keys) {
                if printer.is_null(row) {
                    key.push(NULL);
                } else if let Err(reason) = printer.print(row, &mut key) {
                    faults.add(row, column.field.name(), reason);
                }
                key.push(END);
            }
            match self.by_key.get(&key) {
                _ if !faults.is_empty() && faults.contains(row) => {}
                Some(&partition) => partitions.push(partition),
                None => match folder(partitioning, &key) {
                    Ok(folder) => partitions.push(self.add(&key, folder)?),
                    Err((column, reason)) => faults.add(row, column, reason),
                },
            }
        }
        faults.reject(batch, rejects)?;
        Ok((faults.drop_from(batch)?, partitions))
    }

    fn add(&mut self, key: &[u8], folder: String) -> Result<u32> {
        if self.by_key.len() == MOST_PARTITIONS {
            return Err(Error::user(format!(
                "partitionBy gives more than {MOST_PARTITIONS} partitions, such as {folder}; use columns with fewer values"
            )));
        }
        let partition = *self.by_folder.entry(folder).or_insert_with_key(|folder| {
            self.folders.push(folder.clone());
            self.folders.len() as u32 - 1
        });
        self.by_key.insert(key.to_vec(), partition);
        Ok(partition)
    }
}

/// The error names the column at fault.
fn folder<'a>(partitioning: &'a Partitioning, key: &[u8]) -> Result<String, (&'a str, Reason)> {
    let name = |field: &Field, text: &[u8]| match text {
        [NULL] if !field.is_nullable() => Err("the column takes no NULL".to_owned()),
        [NULL] => folder_name(field.name(), None),
        _ => folder_name(field.name(), Some(&(partitioning.spell)(field.data_type(), &String::from_utf8_lossy(text))?)),
    };
    let values = partitioning.keys.iter().zip(key.split(|&byte| byte == END));
    let names = values.map(|(key, text)| name(&key.field, text).map_err(|reason| (key.field.name().as_str(), reason)));
    Ok(names.collect::<Result<Vec<_>, _>>()?.join("/"))
}
