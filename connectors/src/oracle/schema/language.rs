//! What the SQL in Oracle's data dictionary means. Oracle keeps it as its author wrote it.

use drover_connector_api::schema::Type;
use drover_connector_api::schema::translation::{Division, Function, Language};
use sqlparser::dialect::OracleDialect;
use sqlparser::tokenizer::Token;

pub static ORACLE: Language = Language {
    dialect: || Box::new(OracleDialect {}),
    prepare,
    function,
    cast_type: |name| match name {
        "date" => Some(Type::Timestamp(Some(0))),
        "timestamp" => Some(Type::Timestamp(None)),
        _ => None,
    },
    pattern: |_| None,
    division: Division::Unspecified,
    has_numeric_booleans: false,
    ignores_case_of_constants: false,
    has_no_empty_text: true,
    escapes_in_like: false,
    sorts_null_first: false,
    qualifies_columns: false,
};

/// Puts bare names in capitals, and turns `owner.sequence.NEXTVAL` into a call.
fn prepare(mut tokens: Vec<Token>) -> Vec<Token> {
    for token in &mut tokens {
        if let Token::Word(word) = token
            && word.quote_style.is_none()
        {
            word.value = word.value.to_uppercase();
        }
    }
    match &tokens[..] {
        [sequence @ .., Token::Period, Token::Word(last)] if last.value == "NEXTVAL" => {
            [&[Token::make_word("nextval", None), Token::LParen], sequence, &[Token::RParen]].concat()
        }
        _ => tokens,
    }
}

fn function(name: &str) -> Option<Function> {
    use Function::*;
    Some(match name {
        "nvl" | "coalesce" => Coalesce,
        "nullif" => NullIf,
        "upper" => Upper,
        "lower" => Lower,
        "length" => Characters,
        "abs" => Abs,
        "round" => Round,
        "trunc" => Truncate,
        "sysdate" | "current_date" => Now(0),
        "systimestamp" | "current_timestamp" | "localtimestamp" => Now(6),
        "sys_guid" => UuidBytes,
        "nextval" => NextValue(String::new()),
        _ => return None,
    })
}
