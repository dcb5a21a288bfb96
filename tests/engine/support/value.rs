//! Replies, parsed, and printed in a short form for tests to compare.

use std::fmt;

use ringside_resp::{Value as RespValue, decode_value};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Null,
    Integer(i64),
    /// A status, a bulk string or a double.
    Text(Vec<u8>),
    Error(String),
    Array(Vec<Value>),
    Set(Vec<Value>),
    /// Alternating keys and values.
    Map(Vec<Value>),
    Push(Vec<Value>),
}

impl Value {
    pub fn parse_all(mut bytes: &[u8]) -> Vec<Self> {
        std::iter::from_fn(|| (!bytes.is_empty()).then(|| Self::from_resp(decode_value(&mut bytes).unwrap())))
            .collect()
    }

    /// Merges the types that tests do not distinguish.
    fn from_resp(value: RespValue) -> Self {
        let convert_items = |items: Vec<RespValue>| items.into_iter().map(Self::from_resp).collect();
        match value {
            RespValue::Null | RespValue::NullBulkString | RespValue::NullArray => Self::Null,
            RespValue::Integer(number) => Self::Integer(number),
            RespValue::SimpleString(text)
            | RespValue::Double(text)
            | RespValue::BulkString(text)
            | RespValue::VerbatimString { text, .. } => Self::Text(text),
            RespValue::SimpleError(text) => Self::Error(String::from_utf8_lossy(&text).into()),
            RespValue::Array(items) => Self::Array(convert_items(items)),
            RespValue::Set(items) => Self::Set(convert_items(items)),
            RespValue::Push(items) => Self::Push(convert_items(items)),
            RespValue::Map(pairs) => {
                Self::Map(convert_items(pairs.into_iter().flat_map(<[_; 2]>::from).collect()))
            }
            other => panic!("no test expects {other:?}"),
        }
    }

    pub fn is_error(&self) -> bool {
        matches!(self, Self::Error(_))
    }

    pub fn get_items(&self) -> &[Value] {
        match self {
            Self::Array(items) | Self::Set(items) | Self::Map(items) | Self::Push(items) => items,
            other => panic!("{other} has no items"),
        }
    }

    pub fn sort(&mut self) {
        if let Self::Array(items) | Self::Set(items) = self {
            items.sort();
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (open, close) = match self {
            Self::Null => return write!(formatter, "nil"),
            Self::Integer(number) => return write!(formatter, "{number}"),
            Self::Text(text) if text.is_empty() => return write!(formatter, "''"),
            Self::Text(text) => {
                return write!(formatter, "{}", String::from_utf8_lossy(text).replace('\0', "\\0"));
            }
            Self::Error(text) => return write!(formatter, "-{text}"),
            Self::Array(_) => ("[", "]"),
            Self::Set(_) => ("~[", "]"),
            Self::Map(_) => ("{", "}"),
            Self::Push(_) => (">[", "]"),
        };
        write!(
            formatter,
            "{open}{}{close}",
            self.get_items().iter().map(Self::to_string).collect::<Vec<_>>().join(" ")
        )
    }
}
