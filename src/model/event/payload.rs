//! The fields that an event carries, such as a tracepoint's arguments. They stay undecoded bytes
//! until a filter or a listing asks for them.

use std::borrow::Cow;
use std::fmt;

/// The value of one field of an event.
#[derive(Debug, Clone, PartialEq)]
pub enum FieldValue<'a> {
    Int(i128),
    Float(f64),
    Bool(bool),
    Text(Cow<'a, str>),
    Bytes(&'a [u8]),
}

impl FieldValue<'_> {
    pub fn as_int(&self) -> Option<i128> {
        match *self {
            Self::Int(value) => Some(value),
            Self::Bool(value) => Some(value.into()),
            _ => None,
        }
    }
}

impl fmt::Display for FieldValue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Bool(value) => f.write_str(if *value { "True" } else { "False" }),
            Self::Text(text) => f.write_str(text),
            Self::Bytes(bytes) => {
                let pairs: Vec<_> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
                write!(f, "{{{}}}", pairs.join(" "))
            }
        }
    }
}

impl serde::Serialize for FieldValue<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Int(value) => serializer.serialize_i128(*value),
            Self::Float(value) => serializer.serialize_f64(*value),
            Self::Bool(value) => serializer.serialize_bool(*value),
            Self::Text(_) | Self::Bytes(_) => serializer.collect_str(self),
        }
    }
}

/// Decodes the payloads of one kind of event. Each reader supplies its own.
pub trait Decode: fmt::Debug + Send + Sync {
    /// Returns the name and value of every field, in the order recorded.
    fn fields<'a>(&'a self, payload: &'a [u8]) -> Vec<(&'a str, FieldValue<'a>)>;

    /// Formats the payload as an event listing shows it.
    fn describe(&self, payload: &[u8]) -> String;

    /// Whether the event happened in a thread or in an interrupt, if the payload says.
    fn context(&self, _payload: &[u8]) -> Option<super::CpuContext> {
        None
    }

    /// Returns the value of the field called `name`.
    fn field<'a>(&'a self, payload: &'a [u8], name: &str) -> Option<FieldValue<'a>> {
        self.fields(payload)
            .into_iter()
            .find(|field| field.0 == name)
            .map(|field| field.1)
    }
}
