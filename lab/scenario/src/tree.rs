//! A scenario as a tree of TOML values, each of which remembers its place. Overrides edit this tree, so
//! one reader checks what the file, a variant and the command line say alike.

use std::borrow::Cow;
use std::slice;
use std::sync::Arc;

use lagvisor_base::error::{Error, Result};
use serde::{Serialize, Serializer};
use toml::Spanned;
use toml::de::DeValue;

use lagvisor_base::place::{File, Place};

/// A value and its place.
#[derive(Clone, Debug)]
pub struct Node {
    pub value: Value,
    pub place: Place,
}

#[derive(Clone, Debug)]
pub enum Value {
    Text(String),
    Integer(i64),
    Float(f64),
    Bool(bool),
    Array(Vec<Node>),
    Table(Vec<Entry>),
    /// An override took the key's value away.
    Default,
}

/// One key of a table.
#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    /// The key's own place.
    pub place: Place,
    pub node: Node,
}

impl Node {
    /// The document in `file`.
    pub fn parse_file(file: File) -> Result<Self> {
        let file = Arc::new(file);
        let place = |span| Place::File(Arc::clone(&file), span);
        let table = toml::de::DeTable::parse(&file.text).map_err(|error| {
            let span = error.span().unwrap_or_default();
            let help = file.text.get(span.start..).and_then(syntax_help);
            let error = Error::input(format!("this is not valid TOML: {}", error.message())).at(place(span));
            help.into_iter().fold(error, Error::help)
        })?;
        Ok(Self::convert(Spanned::new(0..0, DeValue::Table(table.into_inner())), &place))
    }

    /// A value from the command line, where text needs no quotes.
    pub fn parse_option(text: &str, place: Place) -> Result<Self> {
        let text = text.trim();
        match DeValue::parse(text) {
            Ok(value) => Ok(Self::convert(value, &|_| place.clone())),
            Err(error) if text.starts_with(['[', '{', '"']) => {
                Err(Error::input(format!("this is not a valid TOML value: {}", error.message()))
                    .at(place)
                    .help(r#"an array is written '["run 1ms", "sleep 2ms"]', with the outer quotes"#))
            }
            Err(_) => Ok(Self { value: Value::Text(text.to_owned()), place }),
        }
    }

    fn convert(value: Spanned<DeValue<'_>>, place: &dyn Fn(std::ops::Range<usize>) -> Place) -> Self {
        let span = value.span();
        let value = match value.into_inner() {
            DeValue::String(text) => Value::Text(text.into_owned()),
            DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
                .map_or_else(|_| Value::Text(number.to_string()), Value::Integer),
            DeValue::Float(number) => Value::Float(number.as_str().parse().unwrap_or(f64::NAN)),
            DeValue::Boolean(on) => Value::Bool(on),
            DeValue::Datetime(time) => Value::Text(time.to_string()),
            DeValue::Array(items) => {
                Value::Array(items.into_iter().map(|item| Self::convert(item, place)).collect())
            }
            DeValue::Table(table) => {
                let entries = table.into_iter().map(|(key, value)| Entry {
                    place: place(key.span()),
                    key: key.into_inner().into_owned(),
                    node: Self::convert(value, place),
                });
                Value::Table(entries.collect())
            }
        };
        Self { value, place: place(span) }
    }

    /// An input error at this value.
    pub fn error(&self, cause: impl Into<String>) -> Error {
        Error::input(cause).at(&self.place)
    }

    /// A single value as text, so that `4` and `"4"` mean the same.
    pub fn text(&self) -> Result<Cow<'_, str>> {
        match &self.value {
            Value::Text(text) => Ok(text.trim().into()),
            Value::Integer(number) => Ok(number.to_string().into()),
            Value::Float(number) => Ok(number.to_string().into()),
            Value::Bool(on) => Ok(on.to_string().into()),
            Value::Array(_) => Err(self.error("expected a single value, not an array")),
            Value::Table(_) => Err(self.error("expected a single value, not a table")),
            Value::Default => Err(self.error("this has no default")),
        }
    }

    /// A single value, as `parse` understands it.
    pub fn parse<T>(&self, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        parse(&self.text()?).map_err(|error| error.at(&self.place))
    }

    /// The items of an array. Anything else is an array of one.
    pub fn items(&self) -> &[Self] {
        match &self.value {
            Value::Array(items) => items,
            _ => slice::from_ref(self),
        }
    }

    /// As [`Self::items`].
    pub fn items_mut(&mut self) -> &mut [Self] {
        match self {
            Self { value: Value::Array(items), .. } => items,
            _ => slice::from_mut(self),
        }
    }

    /// About how many bytes it takes to write.
    pub fn bytes(&self) -> usize {
        let inner = match &self.value {
            Value::Text(text) => text.len(),
            Value::Array(items) => items.iter().map(Self::bytes).sum(),
            Value::Table(entries) => entries.iter().map(|it| it.key.len() + it.node.bytes()).sum(),
            _ => 0,
        };
        inner + 4
    }

    /// The entries of a table.
    pub fn entries(&self) -> Result<&[Entry]> {
        match &self.value {
            Value::Table(entries) => Ok(entries),
            _ => Err(self.error("expected a table of keys here")),
        }
    }

    /// The value of `key`, if this is a table that has one.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Value::Table(entries) = &self.value else { return None };
        let entry = entries.iter().find(|entry| same_word(&entry.key, key))?;
        entry.is_set().then_some(&entry.node)
    }

    /// As [`Self::get`].
    pub fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        let Value::Table(entries) = &mut self.value else { return None };
        entries.iter_mut().find(|entry| same_word(&entry.key, key)).map(|entry| &mut entry.node)
    }

    /// Takes `key` out, if this is a table that has it.
    pub fn remove(&mut self, key: &str) -> Option<Self> {
        let Value::Table(entries) = &mut self.value else { return None };
        let index = entries.iter().position(|entry| same_word(&entry.key, key))?;
        Some(entries.remove(index).node)
    }
}

impl Entry {
    /// Whether it has a value: no override has put it back to its default.
    pub fn is_set(&self) -> bool {
        !matches!(self.node.value, Value::Default)
    }
}

/// Whether two keys or keywords differ at most in letter case, and in `-` for `_`.
pub fn same_word(a: &str, b: &str) -> bool {
    let plain = |byte: u8| if byte == b'-' { b'_' } else { byte.to_ascii_lowercase() };
    a.bytes().map(plain).eq(b.bytes().map(plain))
}

/// The help for a syntax error at the start of `rest`.
fn syntax_help(rest: &str) -> Option<&'static str> {
    match rest.chars().next()? {
        '“' | '”' | '„' | '‘' | '’' => Some("use plain quotes (\"), not typographic ones"),
        '0'..='9' => Some("times, sizes, CPU lists and topologies go in quotes, as in \"3ms\""),
        c if !c.is_ascii() => {
            Some("if the file has no such character, its encoding was misread: save it as UTF-8")
        }
        _ => None,
    }
}

impl Serialize for Node {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match &self.value {
            Value::Text(text) => text.serialize(out),
            Value::Integer(number) => number.serialize(out),
            Value::Float(number) => number.serialize(out),
            Value::Bool(on) => on.serialize(out),
            Value::Array(items) => items.serialize(out),
            Value::Table(entries) => {
                out.collect_map(entries.iter().filter(|it| it.is_set()).map(|it| (&it.key, &it.node)))
            }
            Value::Default => out.serialize_none(),
        }
    }
}
