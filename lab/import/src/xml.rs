//! XML as a tree of elements that know their places.
//!
//! It is as forgiving as uperf, whose profiles need not be well formed: names have any letter case, values
//! need no quotes, and its own elements no end tags. Only XML's own entities are known, so none is ever fetched or expanded.

use lagvisor_base::error::Result;
use lagvisor_scenario::limits;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, escape};

use super::source::{At, Source};

/// An element. Its names are in lower case.
pub struct Element<'a> {
    pub name: String,
    pub attributes: Vec<(String, String)>,
    pub text: String,
    pub children: Vec<Element<'a>>,
    /// Its opening tag.
    pub at: At<'a>,
}

impl<'a> Element<'a> {
    fn open(tag: &BytesStart<'_>, at: At<'a>) -> Result<Self> {
        let mut attributes = Vec::new();
        for attribute in tag.html_attributes() {
            limits::check(attributes.len() + 1, limits::ATTRIBUTES, "attributes")
                .map_err(|it| at.locate(it))?;
            let attribute = attribute.map_err(|error| at.error(format!("this is not valid XML: {error}")))?;
            let value = escape::unescape(&attribute.value).unwrap_or(attribute.value.clone());
            attributes.push((attribute.key.0.to_lowercase(), value.trim().to_owned()));
        }
        let name = tag.local_name().into_inner().to_lowercase();
        if name == "include" {
            at.assume("an include is never fetched, and is left out");
        }
        Ok(Self { name, attributes, text: String::new(), children: Vec::new(), at })
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// The value of an attribute that must be there.
    pub fn require(&self, name: &str) -> Result<&str> {
        self.attribute(name).ok_or_else(|| self.at.error(format!("<{}> needs `{name}`", self.name)))
    }

    /// Whether it has an attribute with this value.
    pub fn has(&self, name: &str, value: &str) -> bool {
        self.attribute(name).is_some_and(|found| found.eq_ignore_ascii_case(value))
    }

    /// Its children called `name`.
    pub fn all<'e>(&'e self, name: &'static str) -> impl Iterator<Item = &'e Self> {
        self.children.iter().filter(move |child| child.name == name)
    }

    /// The child called `name`, of which there should be at most one.
    pub fn child(&self, name: &'static str) -> Option<&Self> {
        self.all(name).skip(1).for_each(|other| other.at.note(format!("only the first <{name}> is read")));
        self.all(name).next()
    }
}

/// The root of the document that starts at byte `start`.
pub fn parse(source: &Source, start: usize) -> Result<Element<'_>> {
    let mut reader = Reader::from_str(&source.text()[start..]);
    let config = reader.config_mut();
    (config.check_end_names, config.allow_unmatched_ends, config.allow_dangling_amp) = (false, true, true);
    let (mut open, mut root, mut end) = (Vec::<Element<'_>>::new(), None, start);
    loop {
        let from = start + reader.buffer_position() as usize;
        let event = reader.read_event();
        let to = start + reader.buffer_position() as usize;
        let at = source.at(from..to);
        let closed = match event {
            Ok(Event::Comment(_)) if root.is_some() => {
                end = to;
                None
            }
            Ok(Event::Text(text)) if root.is_some() && text.trim().is_empty() => None,
            _ if root.is_some() => break,
            Err(error) => return Err(at.error(format!("this is not valid XML: {error}"))),
            Ok(Event::Eof) => break,
            // uperf needs no end to a flowop, and knows no tag for one.
            Ok(Event::Start(tag)) if !tag.name().0.eq_ignore_ascii_case("flowop") => {
                limits::check(open.len() + 1, limits::DEPTH, "nested elements")
                    .map_err(|it| at.locate(it))?;
                let element = Element::open(&tag, at)?;
                match element.name.as_str() {
                    "transaction" => end_implied(&mut open, &["transaction"]),
                    "group" => end_implied(&mut open, &["transaction", "group"]),
                    _ => {}
                }
                open.push(element);
                None
            }
            Ok(Event::Start(tag) | Event::Empty(tag)) => Some(Element::open(&tag, at)?),
            Ok(Event::End(tag)) => close(&mut open, &tag.local_name().into_inner().to_lowercase(), at)?,
            Ok(event) => {
                if let Some(parent) = open.last_mut() {
                    add_text(parent, &event, at);
                }
                None
            }
        };
        match (closed, open.last_mut()) {
            (Some(element), Some(parent)) => parent.children.push(element),
            (Some(element), None) => (root, end) = (Some(element), to),
            (None, _) => {}
        }
    }
    source.check_around(start..end);
    root.ok_or_else(|| match open.last() {
        Some(element) => element.at.error(format!("the file ends before this <{}> does", element.name)),
        None => source.at(start..start).error("this XML has no element"),
    })
}

/// The element that an end tag closes.
fn close<'a>(open: &mut Vec<Element<'a>>, name: &str, at: At<'a>) -> Result<Option<Element<'a>>> {
    match name {
        "group" => end_implied(open, &["transaction"]),
        "profile" => end_implied(open, &["transaction", "group"]),
        _ => {}
    }
    match (open.iter().rposition(|element| element.name == name), open.last()) {
        (Some(depth), Some(inner)) if depth + 1 < open.len() => {
            Err(at.error(format!("the <{}> of line {} is still open here", inner.name, inner.at.line())))
        }
        (Some(_), _) => Ok(open.pop()),
        (None, _) if name == "flowop" => Ok(None),
        (None, _) => {
            at.note(format!("</{name}> closes nothing, and is left out"));
            Ok(None)
        }
    }
}

/// Closes the innermost elements, for as long as they have one of these `names`.
fn end_implied(open: &mut Vec<Element<'_>>, names: &[&str]) {
    while open.len() > 1
        && let Some(element) = open.pop_if(|element| names.contains(&element.name.as_str()))
    {
        let parent = open.len() - 1;
        open[parent].children.push(element);
    }
}

fn add_text(parent: &mut Element<'_>, event: &Event<'_>, at: At<'_>) {
    match event {
        Event::Text(text) => parent.text += text,
        Event::CData(text) => parent.text += text,
        Event::GeneralRef(name) => {
            let reference = format!("&{};", &**name);
            parent.text += &escape::unescape(&reference).unwrap_or_else(|_| {
                at.assume(format!("the entity {reference} is never expanded, and stays as it is"));
                reference.as_str().into()
            });
        }
        _ => {}
    }
}
