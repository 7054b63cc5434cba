//! PostgreSQL's column types, to and from those of a [`drover_connector_api::schema::TableSchema`].

use drover_connector_api::schema::Type;

/// GaussDB speaks it too.
pub const DIALECT: &str = "postgresql";

/// `declared` is what `format_type` gives, or a name from `pg_type`.
pub fn neutral_type(declared: &str) -> Type {
    let (name, size) = name_and_size(declared);
    let number = size.parse().ok();
    match name.as_str() {
        "boolean" | "bool" => Type::Boolean,
        "smallint" | "int2" => Type::Int16,
        "integer" | "int4" => Type::Int32,
        "bigint" | "int8" => Type::Int64,
        "numeric" => Type::Decimal(decimal_size(size)),
        "real" | "float4" => Type::Float32,
        "double precision" | "float8" => Type::Float64,
        "text" | "character varying" | "varchar" | "character" | "bpchar" => Type::Text(number),
        "bytea" => Type::Bytes,
        "date" => Type::Date,
        "time without time zone" | "time" => Type::Time(number),
        "timestamp without time zone" | "timestamp" => Type::Timestamp(number),
        "timestamp with time zone" | "timestamptz" => Type::Instant(number),
        "json" | "jsonb" => Type::Json,
        "uuid" => Type::Uuid,
        _ => Type::Other,
    }
}

/// `time(3) with time zone` gives `time with time zone` and `3`.
fn name_and_size(declared: &str) -> (String, &str) {
    let (start, rest) = declared.split_once('(').unwrap_or((declared, ")"));
    let (size, end) = rest.split_once(')').unwrap_or_default();
    (format!("{start}{end}"), size)
}

/// Whether a type takes all values of another, and more. This is for arrays, and other types that have no neutral one.
pub fn is_wider(declared: &str, other: &str) -> bool {
    const SERIES: [&[&str]; 3] = [
        &["smallint[]", "integer[]", "bigint[]", "numeric[]"],
        &["real[]", "double precision[]"],
        &["character varying[]", "text[]"],
    ];
    let ((name, size), (other_name, other_size)) = (name_and_size(declared), name_and_size(other));
    if name != other_name {
        let rank = |series: &[&str], name: &str| series.iter().position(|known| *known == name);
        let is_later = |series: &&[&str]| {
            rank(series, &name).zip(rank(series, &other_name)).is_some_and(|(own, other)| own > other)
        };
        return size.is_empty() && SERIES.iter().any(is_later);
    }
    // The size of another type, such as a vector's, is no upper limit.
    let has_limit =
        ["character varying", "bit varying", "numeric", "time", "interval"].iter().any(|start| name.starts_with(start));
    let digits = |size: &str| match decimal_size(size) {
        Some((precision, scale)) => Some((precision - scale, scale)),
        None => size.parse().ok().map(|length| (length, 0)),
    };
    let is_larger =
        digits(size).zip(digits(other_size)).is_some_and(|(own, other)| own.0 >= other.0 && own.1 >= other.1);
    has_limit && size != other_size && (size.is_empty() || is_larger)
}

/// `None` also for a scale below zero or above the precision, which other systems lack.
fn decimal_size(size: &str) -> Option<(u32, u32)> {
    let (precision, scale) = size.split_once(',')?;
    Some((precision.parse().ok()?, scale.parse().ok()?)).filter(|(precision, scale)| scale <= precision)
}

/// The type that holds every value.
pub fn type_sql(type_: &Type) -> String {
    const LONGEST_VARCHAR: u32 = 10 << 20;
    let sized = |name: &str, size: &Option<u32>| size.map_or(name.to_owned(), |size| format!("{name}({size})"));
    match type_ {
        Type::Boolean => "boolean",
        Type::Int8 | Type::Int16 => "smallint",
        Type::Int32 => "integer",
        Type::Int64 => "bigint",
        Type::UInt64 => "numeric(20)",
        Type::Decimal(Some((precision, scale))) => return format!("numeric({precision},{scale})"),
        Type::Decimal(None) => "numeric",
        Type::Float32 => "real",
        Type::Float64 => "double precision",
        // A char would pad what the source gives without its spaces.
        Type::Text(Some(length @ 1..=LONGEST_VARCHAR)) => return format!("varchar({length})"),
        Type::Text(_) | Type::Other => "text",
        Type::Bytes => "bytea",
        Type::Date => "date",
        Type::Time(digits) => return sized("time", digits),
        Type::Duration(_) => "interval",
        Type::Timestamp(digits) => return sized("timestamp", digits),
        Type::Instant(digits) => return sized("timestamptz", digits),
        Type::Json => "jsonb",
        Type::Uuid => "uuid",
        Type::List(item) => return format!("{}[]", type_sql(item)),
    }
    .to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_declared_type_keeps_its_size_and_an_unusual_one_is_left_to_the_reader() {
        assert_eq!(neutral_type("timestamp(3) with time zone"), Type::Instant(Some(3)));
        assert_eq!(neutral_type("character varying(20)"), Type::Text(Some(20)));
        assert_eq!(neutral_type("numeric(5,2)"), Type::Decimal(Some((5, 2))));
        assert_eq!(neutral_type("numeric(5,-2)"), Type::Decimal(None));
        assert_eq!(
            [neutral_type("character varying(20)[]"), neutral_type("time with time zone")],
            [Type::Other, Type::Other]
        );
    }
}
