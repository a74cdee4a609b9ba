//! JSON as rt-app's users write it: with comments, trailing commas, keys that repeat and whose order
//! matters, and keys with no value. No parser takes the last, so this builds a tree from a scanner's tokens.

use std::fmt::Display;
use std::ops::RangeInclusive;

use jsonc_parser::tokens::Token;
use jsonc_parser::{Scanner, ScannerOptions};
use lagvisor_base::error::Result;
use lagvisor_scenario::limits;

use super::source::{At, Source};

/// A value and its place, which for a member of an object is that of its key.
pub struct Json<'a> {
    pub value: Value<'a>,
    pub at: At<'a>,
}

pub enum Value<'a> {
    /// A string, a number or a boolean. It is empty for `null`, and for a key with no value.
    Text(String),
    Array(Vec<Json<'a>>),
    /// Its keys are as they were written.
    Object(Vec<(String, Json<'a>)>),
}

impl<'a> Json<'a> {
    /// The member `key`, in any letter case. As in json-c, the last of several wins.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Value::Object(members) = &self.value else { return None };
        let mut found = members.iter().rev().filter(|(name, _)| name.eq_ignore_ascii_case(key));
        let last = found.next()?;
        found.for_each(|(_, earlier)| earlier.at.note(format!("a later `{key}` replaces this one")));
        Some(&last.1)
    }

    pub fn members(&self) -> Result<&[(String, Self)]> {
        match &self.value {
            Value::Object(members) => Ok(members),
            _ => Err(self.at.error("expected an object here: { ... }")),
        }
    }

    pub fn items(&self) -> Result<&[Self]> {
        match &self.value {
            Value::Array(items) => Ok(items),
            _ => Err(self.at.error("expected an array here: [ ... ]")),
        }
    }

    pub fn text(&self) -> Result<&str> {
        match &self.value {
            Value::Text(text) => Ok(text),
            _ => Err(self.at.error("expected a single value here")),
        }
    }

    pub fn integer<T: TryFrom<i128> + PartialOrd + Display>(&self, range: RangeInclusive<T>) -> Result<T> {
        self.at.integer(self.text()?, range)
    }

    /// The member `key`, as `read` understands it.
    pub fn read<'j, T>(&'j self, key: &str, read: impl FnOnce(&'j Self) -> Result<T>) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }
}

/// The value that starts at byte `start`.
pub fn parse(source: &Source, start: usize) -> Result<Json<'_>> {
    let scanner = Scanner::new(&source.text()[start..], &ScannerOptions::default());
    let mut parser = Parser { source, start, scanner };
    let first = parser.next()?;
    let root = parser.value(first, 0)?;
    let mut end = start + parser.scanner.token_end();
    while let Ok(Some(Token::CommentLine(_) | Token::CommentBlock(_))) = parser.scanner.scan() {
        end = start + parser.scanner.token_end();
    }
    source.check_around(start..end);
    Ok(root)
}

struct Parser<'a> {
    source: &'a Source,
    start: usize,
    scanner: Scanner<'a>,
}

impl<'a> Parser<'a> {
    /// Where the last token is.
    fn at(&self) -> At<'a> {
        self.source.at(self.start + self.scanner.token_start()..self.start + self.scanner.token_end())
    }

    fn next(&mut self) -> Result<Token<'a>> {
        loop {
            match self.scanner.scan() {
                Ok(Some(Token::CommentLine(_) | Token::CommentBlock(_))) => {}
                Ok(Some(token)) => return Ok(token),
                Ok(None) => return Err(self.at().error("the file ends before its JSON does")),
                Err(error) => {
                    return Err(self.at().error(format!("this is not valid JSON: {}", error.kind())));
                }
            }
        }
    }

    fn value(&mut self, first: Token<'a>, depth: usize) -> Result<Json<'a>> {
        let at = self.at();
        limits::check(depth, limits::DEPTH, "nested values").map_err(|error| at.locate(error))?;
        let value = match first {
            Token::String(text) => Value::Text(text.into_owned()),
            Token::Number(text) => Value::Text(text.to_owned()),
            Token::Boolean(on) => Value::Text(on.to_string()),
            Token::Null => Value::Text(String::new()),
            Token::OpenBracket => Value::Array(self.list(&Token::CloseBracket, |parser, first| {
                Ok((parser.value(first, depth + 1)?, parser.next()?))
            })?),
            Token::OpenBrace => {
                Value::Object(self.list(&Token::CloseBrace, |parser, key| parser.member(key, depth + 1))?)
            }
            _ => return Err(at.error("this is not valid JSON: expected a value")),
        };
        Ok(Json { value, at })
    }

    /// A member of an object, and the token after it.
    fn member(&mut self, key: Token<'a>, depth: usize) -> Result<((String, Json<'a>), Token<'a>)> {
        let at = self.at();
        let Token::String(key) = key else {
            return Err(at.error("this is not valid JSON: expected a key in quotes"));
        };
        let (value, after) = match self.next()? {
            Token::Colon => {
                let first = self.next()?;
                (self.value(first, depth)?.value, self.next()?)
            }
            after => (Value::Text(String::new()), after),
        };
        Ok(((key.into_owned(), Json { value, at }), after))
    }

    /// The entries up to `close`. `entry` is given an entry's first token, and returns the one after its last.
    fn list<T>(
        &mut self,
        close: &Token<'a>,
        entry: impl Fn(&mut Self, Token<'a>) -> Result<(T, Token<'a>)>,
    ) -> Result<Vec<T>> {
        let (mut entries, mut token) = (Vec::new(), self.next()?);
        while token != *close {
            let (read, after) = entry(self, token)?;
            entries.push(read);
            token = match after {
                Token::Comma => self.next()?,
                after if after == *close => after,
                _ => return Err(self.at().error("this is not valid JSON: expected a comma before this")),
            };
        }
        Ok(entries)
    }
}
