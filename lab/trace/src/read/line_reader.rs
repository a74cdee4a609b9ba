//! The lines of a trace, in constant memory, with a few that can be read twice.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};

use lagvisor_base::text::Decoder;

/// No line of a trace is longer. One that is, is cut here.
const LINE_BYTES: u64 = 4 << 20;

/// A trace's text.
pub struct LineReader<'a> {
    pub decoder: Decoder<&'a mut dyn Read>,
    line: Vec<u8>,
    /// Lines to give before any more are read.
    returned: VecDeque<String>,
    /// How many lines have been read.
    lines: u64,
    /// What ended the text early.
    pub error: Option<io::Error>,
}

impl<'a> LineReader<'a> {
    pub fn new(source: &'a mut dyn Read) -> Self {
        let (line, returned, lines, error) = Default::default();
        Self { decoder: Decoder::new(source), line, returned, lines, error }
    }

    /// The next line, without white space at its end.
    pub fn line(&mut self) -> Option<&str> {
        match self.returned.pop_front() {
            Some(line) => self.line = line.into_bytes(),
            None if self.error.is_some() => return None,
            None => match self.read() {
                Ok(0) => return None,
                Ok(_) => {}
                Err(error) => {
                    self.error = Some(error);
                    return None;
                }
            },
        }
        Some(str::from_utf8(self.line.trim_ascii_end()).unwrap_or("?"))
    }

    /// The number of the line that was last given, from 1.
    pub fn number(&self) -> u64 {
        self.lines - self.returned.len() as u64
    }

    /// Has the latest `lines` given again.
    pub fn unread(&mut self, lines: Vec<String>) {
        self.returned = lines.into();
    }

    fn read(&mut self) -> io::Result<usize> {
        self.line.clear();
        let mut bytes = self.decoder.by_ref().take(LINE_BYTES).read_until(b'\n', &mut self.line)?;
        if bytes as u64 == LINE_BYTES && !self.line.ends_with(b"\n") {
            bytes += self.decoder.skip_until(b'\n')?;
        }
        self.lines += u64::from(bytes > 0);
        Ok(bytes)
    }
}
