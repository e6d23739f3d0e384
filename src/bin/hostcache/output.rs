//! Writes text or JSON, in neither of which a key can control the terminal.

use std::fmt::{Display, Write as _};
use std::io::{self, BufWriter, StdoutLock, Write};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hostcache::__admin::abridged;
use serde_json::Value;

/// Control characters, and those that reorder or break the text around them.
fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn printable(text: &str) -> String {
    let escape = |character: char| {
        if is_unsafe(character) {
            character.escape_default().to_string()
        } else {
            character.to_string()
        }
    };
    text.chars().map(escape).collect()
}

/// A key, tag or name. It is in quotes unless it reads the same without.
pub fn quoted(name: &str) -> String {
    if !name.is_empty()
        && !name.contains(|character: char| {
            is_unsafe(character) || character.is_whitespace() || "\",".contains(character)
        })
    {
        return name.to_owned();
    }
    format!("\"{}\"", printable(&name.replace('\\', "\\\\").replace('"', "\\\"")))
}

/// JSON itself escapes only the lowest control characters.
pub fn safe_json(json: impl Display) -> String {
    json.to_string().chars().fold(String::new(), |mut out, character| {
        if is_unsafe(character) && character != '\n' {
            write!(out, "\\u{:04x}", u32::from(character)).ok();
        } else {
            out.push(character);
        }
        out
    })
}

pub fn time(time: SystemTime) -> String {
    // The format ends with the year 9999, and a message may claim any time.
    let latest = UNIX_EPOCH + Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_seconds(time.clamp(UNIX_EPOCH, latest)).to_string()
}

/// To the second, or if it is shorter than that, to the millisecond.
pub fn span(duration: Duration) -> impl Display {
    humantime::format_duration(match duration.as_secs() {
        0 => Duration::from_millis(duration.subsec_millis().into()),
        seconds => Duration::from_secs(seconds),
    })
}

/// Writes to standard error, which may be closed.
pub fn tell(message: impl Display) {
    writeln!(io::stderr(), "hostcache: {}", abridged(&message.to_string())).ok();
}

pub fn log_warnings() {
    struct Warnings;
    impl log::Log for Warnings {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }

        fn log(&self, record: &log::Record<'_>) {
            tell(printable(&record.args().to_string()));
        }

        fn flush(&self) {}
    }
    if log::set_logger(&Warnings).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text,
    Json,
}

/// How far a list has got. It is written as it is found, so that its length is no limit.
#[derive(Clone, Copy, PartialEq)]
enum List {
    None,
    Empty,
    Begun,
}

pub struct Output {
    stdout: BufWriter<StdoutLock<'static>>,
    format: Format,
    list: List,
}

impl Output {
    pub fn new(format: Format) -> Self {
        Self { stdout: BufWriter::new(io::stdout().lock()), format, list: List::None }
    }

    /// Writes a whole result at once.
    pub fn print(&mut self, text: impl Display, json: &Value) -> io::Result<()> {
        match self.format {
            Format::Text => writeln!(self.stdout, "{text}")?,
            Format::Json => writeln!(self.stdout, "{}", safe_json(json))?,
        }
        self.stdout.flush()
    }

    pub fn format(&self) -> Format {
        self.format
    }

    /// For a result that is too large to be made first.
    pub fn raw(&mut self) -> &mut impl Write {
        &mut self.stdout
    }

    pub fn begin_list(&mut self) {
        self.list = List::Empty;
    }

    /// In text, `heading` comes before the first item, unless it is empty.
    pub fn item(&mut self, heading: &str, text: impl Display, json: &Value) -> io::Result<()> {
        match (self.format, std::mem::replace(&mut self.list, List::Begun)) {
            (Format::Text, List::Empty) if !heading.is_empty() => {
                writeln!(self.stdout, "{heading}\n{text}")
            }
            (Format::Text, _) => writeln!(self.stdout, "{text}"),
            (Format::Json, List::Begun) => write!(self.stdout, ",\n{}", safe_json(json)),
            (Format::Json, _) => write!(self.stdout, "[{}", safe_json(json)),
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        match (self.format, self.list) {
            (Format::Json, List::Empty) => writeln!(self.stdout, "[]")?,
            (Format::Json, List::Begun) => writeln!(self.stdout, "]")?,
            _ => {}
        }
        self.stdout.flush()
    }
}
