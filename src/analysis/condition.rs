//! Conditions on payload fields, such as `len > 4096 && path ~ /tmp`.

use std::cmp::Ordering;
use std::str::FromStr;

use nom::branch::alt;
use nom::bytes::complete::{tag, take_till, take_while1};
use nom::character::complete::{char, multispace0};
use nom::combinator::{all_consuming, value};
use nom::multi::separated_list1;
use nom::sequence::delimited;
use nom::{IResult, Parser};

use crate::diagnostics::{Error, Result};
use crate::model::{FieldValue, Threshold, Unit};

/// A test of an event's fields. The outer list is joined by `||` and each inner one by `&&`, so
/// `&&` binds more tightly. There are no parentheses.
#[derive(Debug, Clone, PartialEq)]
pub struct Condition(Vec<Vec<FieldComparison>>);

/// One `FIELD OP VALUE`. The type of the field is not known until an event has it, so the value is
/// kept in every form that it can be read in.
#[derive(Debug, Clone, PartialEq)]
struct FieldComparison {
    field: String,
    operator: Operator,
    /// The value as it was written, without its quotes.
    text: String,
    /// The value, if it is a decimal or hexadecimal integer.
    integer: Option<i128>,
    /// The value, if it is any number, including one with a unit.
    float: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Operator {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
    Contains,
    NotContains,
}

fn operator(input: &str) -> IResult<&str, Operator> {
    alt((
        value(Operator::Equal, alt((tag("=="), tag("=")))),
        value(Operator::NotEqual, tag("!=")),
        value(Operator::AtMost, tag("<=")),
        value(Operator::Less, tag("<")),
        value(Operator::AtLeast, tag(">=")),
        value(Operator::Greater, tag(">")),
        value(Operator::Contains, tag("~")),
        value(Operator::NotContains, tag("!~")),
    ))
    .parse(input)
}

fn comparison(input: &str) -> IResult<&str, FieldComparison> {
    let field = take_while1(|c: char| c.is_alphanumeric() || "_.-".contains(c));
    let quoted = |quote| delimited(char(quote), take_till(move |c| c == quote), char(quote));
    let operand = alt((
        quoted('"'),
        quoted('\''),
        take_while1(|c: char| !c.is_whitespace() && !"&|<>=".contains(c)),
    ));
    let (rest, (_, field, _, operator, _, text, _)) = (
        multispace0,
        field,
        multispace0,
        operator,
        multispace0,
        operand,
        multispace0,
    )
        .parse(input)?;
    let (sign, digits) = text
        .strip_prefix('-')
        .map_or((1, text), |digits| (-1, digits));
    let integer = digits
        .strip_prefix("0x")
        .map_or(digits.parse(), |hex| i128::from_str_radix(hex, 16))
        .ok();
    let with_unit = || match text.parse().ok()? {
        amount @ Threshold::Absolute(..) => Some(amount.to_weight(0, &Unit::default())),
        Threshold::Percent(_) => None,
    };
    let integer = integer.and_then(|integer| integer.checked_mul(sign));
    let float = integer
        .map(|integer| integer as f64)
        .or_else(|| text.parse().ok())
        .or_else(with_unit);
    Ok((
        rest,
        FieldComparison {
            field: field.to_owned(),
            operator,
            text: text.to_owned(),
            integer,
            float,
        },
    ))
}

impl FromStr for Condition {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let all = separated_list1(alt((tag("&&"), tag("and "))), comparison);
        let parsed = all_consuming(separated_list1(alt((tag("||"), tag("or "))), all)).parse(text);
        parsed
            .map(|(_, alternatives)| Self(alternatives))
            .map_err(|_| {
                Error::usage(
                    "write FIELD OP VALUE, such as 'len > 4096', with OP one of == != < <= > >= \
                 ~ !~; join with && or ||",
                )
            })
    }
}

impl Condition {
    /// Whether an event with these `fields` meets the condition. Returns `None` if it has none of
    /// the fields that the condition names. Otherwise a comparison with a missing field is false.
    pub fn holds(&self, fields: &[(&str, FieldValue<'_>)]) -> Option<bool> {
        let value = |comparison: &FieldComparison| {
            fields
                .iter()
                .find(|field| field.0 == comparison.field)
                .map(|field| &field.1)
        };
        self.0.iter().flatten().find_map(value)?;
        Some(self.0.iter().any(|all| {
            all.iter()
                .all(|comparison| value(comparison).is_some_and(|value| comparison.holds(value)))
        }))
    }
}

impl FieldComparison {
    /// Numbers compare as numbers, booleans also by name in any case, and everything else as text.
    fn holds(&self, value: &FieldValue<'_>) -> bool {
        let order = match (value, value.as_int(), self.integer, self.float) {
            (_, Some(left), Some(right), _) => Some(left.cmp(&right)),
            (_, Some(left), _, Some(right)) => (left as f64).partial_cmp(&right),
            (FieldValue::Float(left), _, _, Some(right)) => left.partial_cmp(&right),
            (FieldValue::Bool(_), ..) => Some(
                value
                    .to_string()
                    .to_lowercase()
                    .cmp(&self.text.to_lowercase()),
            ),
            (FieldValue::Int(_) | FieldValue::Float(_), ..) => None,
            _ => Some(value.to_string().cmp(&self.text)),
        };
        match self.operator {
            Operator::Contains => value.to_string().contains(&self.text),
            Operator::NotContains => !value.to_string().contains(&self.text),
            Operator::NotEqual => order != Some(Ordering::Equal),
            Operator::Less => order.is_some_and(Ordering::is_lt),
            Operator::AtMost => order.is_some_and(Ordering::is_le),
            Operator::Greater => order.is_some_and(Ordering::is_gt),
            Operator::AtLeast => order.is_some_and(Ordering::is_ge),
            Operator::Equal => order == Some(Ordering::Equal),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(condition: &str) -> Option<bool> {
        let fields = [
            ("len", FieldValue::Int(4096)),
            ("big", FieldValue::Int((1 << 60) + 1)),
            ("ratio", FieldValue::Float(0.5)),
            ("ok", FieldValue::Bool(true)),
            ("path", FieldValue::Text("/tmp/a b".into())),
        ];
        condition.parse::<Condition>().unwrap().holds(&fields)
    }

    #[test]
    fn each_operator_agrees_with_rusts_own() {
        for value in [-4096, 4095, 4096, 4097] {
            let operators = [
                ("==", 4096 == value),
                ("=", 4096 == value),
                ("!=", 4096 != value),
                ("<", 4096 < value),
                ("<=", 4096 <= value),
                (">", 4096 > value),
                (">=", 4096 >= value),
            ];
            for (operator, expected) in operators {
                let condition = format!("len{operator}{value}");
                assert_eq!(holds(&condition), Some(expected), "{condition}");
            }
        }
    }

    #[test]
    fn a_value_is_read_as_the_type_of_its_field() {
        // 2^60 and the next integer are equal as floats.
        for condition in [
            "big > 0x1000000000000000",
            "len == 0x1000",
            "len < 4096.5",
            "ratio < 1",
            "ok == TRUE",
            "ok == 1",
            "path == '/tmp/a b'",
            "path ~ tmp",
            "path !~ usr",
            "len != text",
        ] {
            assert_eq!(holds(condition), Some(true), "{condition}");
        }
        assert_eq!(holds("len < text"), Some(false));
    }

    #[test]
    fn and_binds_more_tightly_than_or() {
        assert_eq!(holds("len > 0 || len < 0 && ok == 0"), Some(true));
        assert_eq!(holds("len < 0 and ok == 0 or len > 0"), Some(true));
        assert_eq!(holds("len > 0 && ok == 0"), Some(false));
    }

    #[test]
    fn it_is_undecided_only_if_every_field_is_missing() {
        assert_eq!(holds("other != 1"), None);
        assert_eq!(holds("other != 1 && len > 0"), Some(false));
        assert_eq!(holds("other != 1 || len > 0"), Some(true));
    }

    #[test]
    fn malformed_conditions_are_refused() {
        for text in ["", "len", "len >", "> 1", "len > 1 &&", "len <> 1"] {
            assert!(text.parse::<Condition>().is_err(), "{text}");
        }
    }
}
