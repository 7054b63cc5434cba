//! The parts of ORC's metadata that Drover writes or looks at, with the field numbers of the ORC v1 specification.

use prost::Message;

pub const MAGIC: &str = "ORC";
pub const DIRECT_V2: u32 = 2;
pub const JAVA_WRITER: u32 = 0;
pub const JULIAN_THEN_GREGORIAN: u32 = 1;
pub const PROLEPTIC_GREGORIAN: u32 = 2;

#[derive(Clone, Copy)]
pub enum TypeKind {
    Boolean = 0,
    Byte = 1,
    Short = 2,
    Int = 3,
    Long = 4,
    Float = 5,
    Double = 6,
    String = 7,
    Binary = 8,
    Timestamp = 9,
    List = 10,
    Map = 11,
    Struct = 12,
    Union = 13,
    Decimal = 14,
    Date = 15,
    Varchar = 16,
    Char = 17,
}

#[derive(Clone, Copy)]
pub enum StreamKind {
    Present = 0,
    Data = 1,
    Length = 2,
    DictionaryData = 3,
    Secondary = 5,
}

#[derive(Clone, Message)]
pub struct Type {
    #[prost(uint32, required, tag = "1")]
    pub kind: u32,
    #[prost(uint32, repeated, tag = "2")]
    pub subtypes: Vec<u32>,
    #[prost(string, repeated, tag = "3")]
    pub field_names: Vec<String>,
    #[prost(uint32, optional, tag = "4")]
    pub maximum_length: Option<u32>,
    #[prost(uint32, optional, tag = "5")]
    pub precision: Option<u32>,
    #[prost(uint32, optional, tag = "6")]
    pub scale: Option<u32>,
    #[prost(message, repeated, tag = "7")]
    pub attributes: Vec<Attribute>,
}

#[derive(Clone, Message)]
pub struct Attribute {
    #[prost(string, required, tag = "1")]
    pub key: String,
    #[prost(string, required, tag = "2")]
    pub value: String,
}

#[derive(Message)]
pub struct Stream {
    #[prost(uint32, required, tag = "1")]
    pub kind: u32,
    #[prost(uint32, required, tag = "2")]
    pub column: u32,
    #[prost(uint64, required, tag = "3")]
    pub length: u64,
}

/// The default is the direct encoding with runs of version 1.
#[derive(Clone, Message)]
pub struct ColumnEncoding {
    #[prost(uint32, required, tag = "1")]
    pub kind: u32,
    #[prost(uint32, optional, tag = "2")]
    pub dictionary_size: Option<u32>,
}

#[derive(Message)]
pub struct StripeFooter {
    #[prost(message, repeated, tag = "1")]
    pub streams: Vec<Stream>,
    #[prost(message, repeated, tag = "2")]
    pub columns: Vec<ColumnEncoding>,
    #[prost(string, required, tag = "3")]
    pub writer_timezone: String,
}

#[derive(Clone, Message)]
pub struct StripeInformation {
    #[prost(uint64, required, tag = "1")]
    pub offset: u64,
    #[prost(uint64, required, tag = "2")]
    pub index_length: u64,
    #[prost(uint64, required, tag = "3")]
    pub data_length: u64,
    #[prost(uint64, required, tag = "4")]
    pub footer_length: u64,
    #[prost(uint64, required, tag = "5")]
    pub number_of_rows: u64,
}

#[derive(Clone, Message)]
pub struct ColumnStatistics {
    #[prost(uint64, required, tag = "1")]
    pub number_of_values: u64,
    #[prost(message, optional, tag = "6")]
    pub decimals: Option<DecimalStatistics>,
    #[prost(message, optional, tag = "9")]
    pub timestamps: Option<TimestampStatistics>,
    #[prost(bool, required, tag = "10")]
    pub has_null: bool,
}

#[derive(Clone, Message)]
pub struct DecimalStatistics {
    #[prost(bytes = "vec", required, tag = "1")]
    pub minimum: Vec<u8>,
    #[prost(bytes = "vec", required, tag = "2")]
    pub maximum: Vec<u8>,
    #[prost(bytes = "vec", required, tag = "3")]
    pub sum: Vec<u8>,
}

#[derive(Clone, Message)]
pub struct TimestampStatistics {
    #[prost(sint64, optional, tag = "1")]
    pub minimum: Option<i64>,
    #[prost(sint64, optional, tag = "3")]
    pub minimum_utc: Option<i64>,
}

#[derive(Message)]
pub struct Footer {
    #[prost(uint64, required, tag = "1")]
    pub header_length: u64,
    #[prost(uint64, required, tag = "2")]
    pub content_length: u64,
    #[prost(message, repeated, tag = "3")]
    pub stripes: Vec<StripeInformation>,
    #[prost(message, repeated, tag = "4")]
    pub types: Vec<Type>,
    #[prost(uint64, required, tag = "6")]
    pub number_of_rows: u64,
    #[prost(message, repeated, tag = "7")]
    pub statistics: Vec<ColumnStatistics>,
    /// 0: there is no row index.
    #[prost(uint32, required, tag = "8")]
    pub row_index_stride: u32,
    #[prost(uint32, optional, tag = "9")]
    pub writer: Option<u32>,
    #[prost(message, optional, tag = "10")]
    pub encryption: Option<()>,
    /// 0 in a file that does not say.
    #[prost(uint32, required, tag = "11")]
    pub calendar: u32,
}

#[derive(Message)]
pub struct PostScript {
    #[prost(uint64, required, tag = "1")]
    pub footer_length: u64,
    #[prost(uint32, required, tag = "2")]
    pub compression: u32,
    #[prost(uint64, required, tag = "3")]
    pub compression_block_size: u64,
    #[prost(uint32, repeated, tag = "4")]
    pub version: Vec<u32>,
    #[prost(uint64, required, tag = "5")]
    pub metadata_length: u64,
    #[prost(uint32, required, tag = "6")]
    pub writer_version: u32,
    #[prost(string, required, tag = "8000")]
    pub magic: String,
}
