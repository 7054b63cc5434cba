//! A reader's `where`: a condition in SQL on the values of partitions.

use std::cmp::Ordering;

use arrow::array::{Array, AsArray};
use arrow::datatypes::TimestampMicrosecondType;
use drover_common::{Error, Params, Result};
use drover_connector_api::convert::{self, Number, Parser, Rules};
use regex::Regex;
use sqlparser::ast::{BinaryOperator, Expr, InTarget, UnaryOperator, Value};
use sqlparser::dialect::GenericDialect;
use sqlparser::tokenizer::{Token, Tokenizer};

use super::names::{plain_integer, value_of};

/// Of names and operators. Each can make the tree, and so the recursion, one level deeper.
const MOST_WORDS: usize = 1000;

#[derive(Default)]
pub struct Filter {
    pub text: String,
    condition: Option<Condition>,
    columns: Vec<String>,
}

enum Condition {
    And(Box<[Condition; 2]>),
    Or(Box<[Condition; 2]>),
    Not(Box<Condition>),
    Test(String, Test),
}

enum Test {
    IsNull,
    In(Vec<Operand>),
    /// Holds if the value compares in this way with the operand.
    Is(Ordering, Operand),
    Like(Regex),
}

/// SQL's three answers, and a fourth for a column whose folders lie deeper. AND takes the lesser, and OR the greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Truth {
    No,
    Null,
    Undecided,
    Yes,
}

/// A folder's value or a literal, with what else it may be read as.
struct Operand {
    text: String,
    is_number: bool,
    moment: Option<i64>,
}

impl Filter {
    pub fn new(params: &Params) -> Self {
        let Some(text) = params.text("where") else { return Self::default() };
        let mut columns = Vec::new();
        let condition = parse(&text).and_then(|tree| Condition::new(&tree, &mut columns));
        Self { condition: condition.map_err(|why| params.refuse("where", why)).ok(), text, columns }
    }

    /// Whether a folder with these values, or one below it, can hold rows that are wanted.
    pub fn may_match(&self, values: &[(String, Option<String>)]) -> Result<bool> {
        self.condition.as_ref().map_or(Ok(true), |condition| Ok(condition.truth(values)? >= Truth::Undecided))
    }

    /// Fails unless every column of the condition is among a file's `values`.
    pub fn check_columns(&self, values: &[(String, Option<String>)]) -> Result<()> {
        let Some(column) = self.columns.iter().find(|column| value_of(values, column).is_none()) else { return Ok(()) };
        let known: Vec<&str> = values.iter().map(|(name, _)| name.as_str()).collect();
        Err(Error::user(format!(
            "where names {column}, but files can only be chosen by their partition columns, and here those are: {}",
            if known.is_empty() { "none".to_owned() } else { known.join(", ") }
        )))
    }
}

fn parse(text: &str) -> Result<Expr, String> {
    let tokens = Tokenizer::new(&GenericDialect {}, text).tokenize().map_err(|error| error.to_string())?;
    let is_uncounted = |token: &&Token| {
        matches!(token, Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_))
    };
    if tokens.len() - tokens.iter().filter(is_uncounted).count() > MOST_WORDS {
        return Err(format!("has more than {MOST_WORDS} names and operators; list many values with IN"));
    }
    let mut parser = sqlparser::parser::Parser::new(&GenericDialect {}).with_tokens(tokens);
    let tree = parser.parse_expr().map_err(|error| error.to_string())?;
    parser.expect_token(&Token::EOF).map_err(|error| error.to_string())?;
    Ok(tree)
}

fn unsupported(part: &Expr) -> String {
    format!(
        "cannot use {part}; compare a partition column with literals, by =, <>, <, <=, >, >=, IN, BETWEEN, LIKE or \
         IS NULL, and join such tests with AND, OR and NOT"
    )
}

impl Condition {
    fn new(tree: &Expr, columns: &mut Vec<String>) -> Result<Self, String> {
        use BinaryOperator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
        let negated_if =
            |is_negated: bool, condition| if is_negated { Self::Not(Box::new(condition)) } else { condition };
        Ok(match tree {
            Expr::Nested(inner) => Self::new(inner, columns)?,
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => negated_if(true, Self::new(expr, columns)?),
            Expr::BinaryOp { left, op: op @ (And | Or), right } => {
                let both = Box::new([Self::new(left, columns)?, Self::new(right, columns)?]);
                if *op == And { Self::And(both) } else { Self::Or(both) }
            }
            Expr::BinaryOp { left, op, right } => {
                let is_mirrored = !matches!(**left, Expr::Identifier(_));
                let (column, literal) = if is_mirrored { (right, left) } else { (left, right) };
                let less = if is_mirrored { Ordering::Greater } else { Ordering::Less };
                let test = match op {
                    Eq | NotEq => Test::In(vec![Operand::of(literal)?]),
                    Lt | GtEq => Test::Is(less, Operand::of(literal)?),
                    Gt | LtEq => Test::Is(less.reverse(), Operand::of(literal)?),
                    _ => return Err(unsupported(tree)),
                };
                negated_if(matches!(op, NotEq | GtEq | LtEq), Self::test(column, test, columns)?)
            }
            Expr::In { expr, target: InTarget::List(list), negated, .. } => {
                let list = list.iter().map(Operand::of).collect::<Result<_, String>>()?;
                negated_if(*negated, Self::test(expr, Test::In(list), columns)?)
            }
            Expr::Between { expr, negated, low, high } => {
                let below = Self::test(expr, Test::Is(Ordering::Less, Operand::of(low)?), columns)?;
                let above = Self::test(expr, Test::Is(Ordering::Greater, Operand::of(high)?), columns)?;
                negated_if(!*negated, Self::Or(Box::new([below, above])))
            }
            Expr::Like { negated, any: false, expr, pattern, escape_char: None } => {
                negated_if(*negated, Self::test(expr, Test::Like(like(&Operand::of(pattern)?.text)?), columns)?)
            }
            Expr::IsNull(expr) => Self::test(expr, Test::IsNull, columns)?,
            Expr::IsNotNull(expr) => negated_if(true, Self::test(expr, Test::IsNull, columns)?),
            _ => return Err(unsupported(tree)),
        })
    }

    fn test(column: &Expr, test: Test, columns: &mut Vec<String>) -> Result<Self, String> {
        let Expr::Identifier(name) = column else { return Err(unsupported(column)) };
        columns.push(name.value.clone());
        Ok(Self::Test(name.value.clone(), test))
    }

    fn truth(&self, values: &[(String, Option<String>)]) -> Result<Truth> {
        let of = |holds: bool| if holds { Truth::Yes } else { Truth::No };
        Ok(match self {
            Self::And(both) => both[0].truth(values)?.min(both[1].truth(values)?),
            Self::Or(both) => both[0].truth(values)?.max(both[1].truth(values)?),
            Self::Not(inner) => match inner.truth(values)? {
                decided @ (Truth::Yes | Truth::No) => of(decided == Truth::No),
                open => open,
            },
            Self::Test(column, test) => match value_of(values, column) {
                None => Truth::Undecided,
                Some(None) if matches!(test, Test::IsNull) => Truth::Yes,
                Some(None) => Truth::Null,
                Some(Some(value)) => {
                    of(test.holds(value).map_err(|why| Error::user(format!("where: {column}: {why}")))?)
                }
            },
        })
    }
}

/// A backslash makes the next character an ordinary one.
fn like(pattern: &str) -> Result<Regex, String> {
    let (mut regex, mut characters) = (String::from("(?s)^"), pattern.chars());
    while let Some(character) = characters.next() {
        match character {
            '%' => regex += ".*",
            '_' => regex += ".",
            '\\' => regex += &regex::escape(&characters.next().unwrap_or('\\').to_string()),
            other => regex += &regex::escape(&other.to_string()),
        }
    }
    Regex::new(&(regex + "$")).map_err(|error| error.to_string())
}

impl Test {
    fn holds(&self, value: &str) -> Result<bool, String> {
        let value = Operand::new(value.to_owned(), false);
        match self {
            Self::IsNull => Ok(false),
            Self::Like(pattern) => Ok(pattern.is_match(&value.text)),
            Self::In(list) => list.iter().try_fold(false, |any, literal| Ok(any || value.compare(literal)?.is_eq())),
            Self::Is(_, literal) if literal.is_dashed_moment() && value.moment.is_none() => {
                Err(format!("the value {:?} is not a date", value.text))
            }
            Self::Is(ordering, literal) => Ok(value.compare(literal)? == *ordering),
        }
    }
}

impl Operand {
    fn new(text: String, is_number: bool) -> Self {
        let moment = Parser::new(&convert::instant_type("UTC"), &Rules::exact()).ok().and_then(|mut parser| {
            parser.push(text.as_bytes()).ok()?;
            let parsed = parser.finish();
            parsed.is_valid(0).then(|| parsed.as_primitive::<TimestampMicrosecondType>().value(0))
        });
        Self { text, is_number, moment }
    }

    fn of(literal: &Expr) -> Result<Self, String> {
        let (sign, unsigned) = match literal {
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => ("-", &**expr),
            other => ("", other),
        };
        let value = match unsigned {
            Expr::Value(value) => &value.value,
            Expr::TypedString(typed) => &typed.value.value,
            _ => return Err(unsupported(literal)),
        };
        match (sign, value) {
            (_, Value::Number(digits, _)) => Ok(Self::new(format!("{sign}{digits}"), true)),
            ("", Value::SingleQuotedString(text)) => Ok(Self::new(text.clone(), false)),
            ("", Value::Boolean(flag)) => Ok(Self::new(flag.to_string(), false)),
            _ => Err(unsupported(literal)),
        }
    }

    /// `20240229` is a date only beside one that is spelt with dashes.
    fn is_dashed_moment(&self) -> bool {
        self.moment.is_some() && self.text.contains('-')
    }

    fn compare(&self, literal: &Self) -> Result<Ordering, String> {
        if let (Some(moment), Some(other)) = (self.moment, literal.moment)
            && (self.is_dashed_moment() || literal.is_dashed_moment())
        {
            return Ok(moment.cmp(&other));
        }
        if literal.is_number || plain_integer(&self.text).and(plain_integer(&literal.text)).is_some() {
            let numbers = Number::scan(self.text.as_bytes()).zip(Number::scan(literal.text.as_bytes()));
            let no_number = || format!("the value {:?} is not a number; put {} in quotes", self.text, literal.text);
            return numbers.map(|(number, other)| number.compare(&other)).ok_or_else(no_number);
        }
        Ok(self.text.cmp(&literal.text))
    }
}
