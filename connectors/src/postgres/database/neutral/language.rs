//! What the SQL means that PostgreSQL and GaussDB write back for a schema.

use drover_connector_api::schema::Type;
use drover_connector_api::schema::translation::{Division, Function, Language, common_pattern};
use sqlparser::dialect::PostgreSqlDialect;

use crate::postgres::database::types::neutral_type;

pub static POSTGRES: Language = Language {
    dialect: || Box::new(PostgreSqlDialect {}),
    prepare: |tokens| tokens,
    function,
    cast_type: |name| Some(neutral_type(name)).filter(|type_| *type_ != Type::Other),
    pattern: |written| common_pattern(written, ".", "$"),
    division: Division::Truncating,
    has_numeric_booleans: false,
    ignores_case_of_constants: false,
    has_no_empty_text: false,
    escapes_in_like: true,
    sorts_null_first: false,
    qualifies_columns: false,
};

/// Its integers divide into a float.
pub static GAUSS: Language = Language { division: Division::Unspecified, ..POSTGRES };

pub static GAUSS_IN_A_MODE: Language = Language { has_no_empty_text: true, ..GAUSS };

fn function(name: &str) -> Option<Function> {
    use Function::*;
    Some(match name {
        "coalesce" => Coalesce,
        "nullif" => NullIf,
        "upper" => Upper,
        "lower" => Lower,
        "length" | "char_length" | "character_length" => Characters,
        "octet_length" => Octets,
        "btrim" => Trim,
        "ltrim" => TrimStart,
        "rtrim" => TrimEnd,
        "left" => Left,
        "right" => Right,
        "substring" => Substring,
        "replace" => Replace,
        "md5" => Md5,
        "abs" => Abs,
        "ceiling" => Ceiling,
        "round" => Round,
        "trunc" => Truncate,
        "mod" => Remainder,
        "random" => Random,
        "now" | "current_timestamp" | "transaction_timestamp" | "statement_timestamp" | "pg_systimestamp" => Now(6),
        "sysdate" => Now(0),
        "current_date" => Today,
        "gen_random_uuid" | "uuid_generate_v4" | "uuidv4" => NewUuid,
        "nextval" => NextValue(String::new()),
        _ => return None,
    })
}
