//! Writes JSON Lines. Every line has every key, and NULL is `null`.

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use drover_common::Result;
use drover_connector_api::Rejects;
use drover_connector_api::convert::{Faults, JsonPrinter, Rules, json_string};

use crate::files::declared::Declared;
use crate::files::format::{Encoder, WriteFormat};
use crate::files::text::{Compression, Packer};

pub struct JsonOut {
    pub compression: Compression,
}

impl WriteFormat for JsonOut {
    fn extension(&self) -> String {
        format!(".jsonl{}", self.compression.extension())
    }

    fn is_text(&self) -> bool {
        true
    }

    fn rules(&self, rules: Rules) -> Result<Rules> {
        Ok(rules.exact_in_zone())
    }

    fn natural_type(&self, source: &DataType) -> DataType {
        source.clone()
    }

    fn encoder(&self, columns: &[Declared], schema: &SchemaRef, rules: &Rules) -> Result<Box<dyn Encoder>> {
        let key = |(place, column): (usize, &Declared)| {
            let mut key = vec![if place == 0 { b'{' } else { b',' }];
            json_string(column.name.as_bytes(), &mut key);
            key.push(b':');
            key
        };
        Ok(Box::new(JsonEncoder {
            keys: columns.iter().enumerate().map(key).collect(),
            schema: schema.clone(),
            rules: rules.clone(),
            packer: Packer::new(self.compression),
        }))
    }
}

struct JsonEncoder {
    /// What stands before each value of a line.
    keys: Vec<Vec<u8>>,
    schema: SchemaRef,
    rules: Rules,
    packer: Packer,
}

impl Encoder for JsonEncoder {
    fn write(&mut self, batch: &RecordBatch, faults: &mut Faults, _rejects: &mut Rejects) -> Result<()> {
        let (fields, text) = (self.schema.fields(), &mut self.packer.text);
        let printers =
            fields.iter().zip(batch.columns()).map(|(field, array)| JsonPrinter::new(field, array, &self.rules));
        let printers = printers.collect::<Result<Vec<_>>>()?;
        'rows: for row in 0..batch.num_rows() {
            if faults.contains(row) {
                continue;
            }
            let start = text.len();
            for ((key, printer), field) in self.keys.iter().zip(&printers).zip(fields) {
                text.extend_from_slice(key);
                if let Err(reason) = printer.print(row, text) {
                    text.truncate(start);
                    faults.add(row, field.name(), reason);
                    continue 'rows;
                }
            }
            text.extend_from_slice(b"}\n");
        }
        self.packer.pack()
    }

    fn finish(&mut self) -> Result<()> {
        self.packer.finish()
    }

    fn output(&mut self) -> &mut Vec<u8> {
        self.packer.output()
    }
}
