//! The text of a typed key. It is a stored format, which docs/formats.md describes.
//!
//! Each kind of value starts differently, and a string that could pass for anything else is
//! quoted. So the text can be read back in only one way, and distinct keys never share one.

use std::fmt::{self, Display, Write};

use serde::ser::{self, Serialize, Serializer};
use smallvec::SmallVec;

use crate::base::limits::MAX_KEY_BYTES;
use crate::{Error, Result};

/// Deeper keys could overflow the stack.
const MAX_DEPTH: usize = 128;

/// A text of up to 128 bytes needs no allocation.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KeyText(SmallVec<[u8; 128]>);

impl KeyText {
    #[inline]
    pub(crate) fn of(key: &(impl Serialize + ?Sized)) -> Result<Self> {
        let mut text = Self::default();
        match key.serialize(Part { out: &mut text, depth: 0, somes: 0, place: Place::Outermost }) {
            Ok(()) => Ok(text),
            Err(refusal) => Err(Error::invalid(format!("the key has no text: {refusal}"))),
        }
    }

    #[inline]
    fn push(&mut self, text: &str) -> Written {
        Ok(self.write_str(text)?)
    }

    fn push_string(&mut self, text: &str) -> Written {
        if is_plain(text) {
            return self.push(text);
        }
        self.push("\"")?;
        text.chars().try_for_each(|character| match character {
            '"' | '\\' => write!(self, "\\{character}"),
            _ if character.is_control() => write!(self, "\\u{{{:x}}}", u32::from(character)),
            _ => self.write_char(character),
        })?;
        self.push("\"")
    }
}

/// Whether a string can go without quotes.
fn is_plain(text: &str) -> bool {
    let is_allowed = |it: char| match it {
        '_' | '-' | '.' | '/' | '@' | ':' | '+' => true,
        _ => it.is_ascii_alphanumeric() || !(it.is_ascii() || it.is_control()),
    };
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let could_be_number = whole.bytes().chain(fraction.bytes()).all(|it| it.is_ascii_digit());
    !(could_be_number
        || text.starts_with('.')
        || matches!(text, "true" | "false" | "null" | "NaN" | "inf" | "-inf"))
        && text.chars().all(is_allowed)
}

impl AsRef<str> for KeyText {
    #[inline]
    fn as_ref(&self) -> &str {
        str::from_utf8(&self.0).expect("only whole characters are written")
    }
}

/// Fails only at the limit on a key's length.
impl Write for KeyText {
    #[inline]
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_KEY_BYTES {
            return Err(fmt::Error);
        }
        self.0.extend_from_slice(text.as_bytes());
        Ok(())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refusal(String);

type Written = Result<(), Refusal>;

impl ser::Error for Refusal {
    fn custom<T: Display>(message: T) -> Self {
        Self(message.to_string())
    }
}

impl From<fmt::Error> for Refusal {
    fn from(_: fmt::Error) -> Self {
        Self(format!("it is longer than the limit of {MAX_KEY_BYTES} bytes"))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// Here brackets are left out, where the commas or equals signs say enough.
    Outermost,
    Nested,
}

/// Writes one value.
struct Part<'a> {
    out: &'a mut KeyText,
    depth: usize,
    /// How many `Some`s are directly around it. They show only if it is null.
    somes: usize,
    place: Place,
}

type Name = &'static str;

impl<'a> Part<'a> {
    fn nested(out: &'a mut KeyText, depth: usize) -> Self {
        Self { out, depth, somes: 0, place: Place::Nested }
    }

    fn write(self, value: &(impl Serialize + ?Sized)) -> Written {
        if self.depth == MAX_DEPTH {
            return Err(Refusal(format!("it is nested more than {MAX_DEPTH} deep")));
        }
        value.serialize(Self { depth: self.depth + 1, ..self })
    }

    fn variant(self, variant: Name) -> Result<Self, Refusal> {
        self.out.push(".")?;
        self.out.push_string(variant)?;
        Ok(Self::nested(self.out, self.depth))
    }

    fn open(self, brackets: Brackets) -> Result<Members<'a>, Refusal> {
        self.out.push(brackets.opening)?;
        Ok(Members { whole: self, brackets, count: 0, unsorted: Vec::new() })
    }
}

macro_rules! displayed {
    ($($method:ident: $type:ty),+) => {$(
        #[inline]
        fn $method(self, value: $type) -> Written {
            Ok(write!(self.out, "{value}")?)
        }
    )+};
}

macro_rules! floats {
    ($($method:ident: $type:ty),+) => {$(
        fn $method(self, value: $type) -> Written {
            Ok(write!(self.out, "{value}{}", if value.fract() == 0.0 { ".0" } else { "" })?)
        }
    )+};
}

macro_rules! compounds {
    ($($method:ident($($ignored:ty),* $(; $variant:ident)?) -> $compound:ident: $brackets:ident;)+) => {$(
        type $compound = Members<'a>;

        fn $method(self, $(_: $ignored,)* $($variant: Name, _: usize)?) -> Result<Members<'a>, Refusal> {
            self$(.variant($variant)?)?.open($brackets)
        }
    )+};
}

impl<'a> Serializer for Part<'a> {
    type Ok = ();
    type Error = Refusal;

    displayed!(serialize_bool: bool);
    displayed!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64);
    displayed!(serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64);
    displayed!(serialize_i128: i128, serialize_u128: u128);
    floats!(serialize_f32: f32, serialize_f64: f64);

    compounds! {
        serialize_seq(Option<usize>) -> SerializeSeq: LIST;
        serialize_tuple(usize) -> SerializeTuple: LIST;
        serialize_tuple_struct(Name, usize) -> SerializeTupleStruct: LIST;
        serialize_tuple_variant(Name, u32; variant) -> SerializeTupleVariant: LIST;
        serialize_map(Option<usize>) -> SerializeMap: FIELDS;
        serialize_struct(Name, usize) -> SerializeStruct: FIELDS;
        serialize_struct_variant(Name, u32; variant) -> SerializeStructVariant: FIELDS;
    }

    fn serialize_char(self, value: char) -> Written {
        self.out.push_string(value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, value: &str) -> Written {
        self.out.push_string(value)
    }

    fn serialize_bytes(self, value: &[u8]) -> Written {
        self.out.push("<")?;
        value.iter().try_for_each(|byte| write!(self.out, "{byte:02x}"))?;
        self.out.push(">")
    }

    fn serialize_unit(self) -> Written {
        (0..self.somes).try_for_each(|_| self.out.push("?"))?;
        self.out.push("null")
    }

    fn serialize_none(self) -> Written {
        self.serialize_unit()
    }

    fn serialize_unit_struct(self, _: Name) -> Written {
        self.serialize_unit()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written {
        Self { somes: self.somes + 1, ..self }.write(value)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Written {
        self.write(value)
    }

    fn serialize_unit_variant(self, _: Name, _: u32, variant: Name) -> Written {
        self.variant(variant).map(drop)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        variant: Name,
        value: &T,
    ) -> Written {
        let mut members = self.variant(variant)?.open(LIST)?;
        members.add(None, value)?;
        members.close()
    }
}

#[derive(Clone, Copy)]
struct Brackets {
    opening: &'static str,
    closing: &'static str,
    /// With this many members, an outermost value needs none.
    optional_from: usize,
}

const LIST: Brackets = Brackets { opening: "(", closing: ")", optional_from: 2 };
const FIELDS: Brackets = Brackets { opening: "{", closing: "}", optional_from: 1 };

/// Writes the items of a list, or the fields of a struct or map.
struct Members<'a> {
    whole: Part<'a>,
    brackets: Brackets,
    count: usize,
    /// A map's entries. They are sorted, because a hash map's order differs between processes.
    unsorted: Vec<KeyText>,
}

impl Members<'_> {
    fn separate(&mut self) -> Written {
        self.count += 1;
        if self.count > 1 { self.whole.out.push(",") } else { Ok(()) }
    }

    fn add(&mut self, name: Option<Name>, value: &(impl Serialize + ?Sized)) -> Written {
        self.separate()?;
        if let Some(name) = name {
            self.whole.out.push_string(name)?;
            self.whole.out.push("=")?;
        }
        Part::nested(self.whole.out, self.whole.depth).write(value)
    }

    fn close(mut self) -> Written {
        self.unsorted.sort_unstable();
        for entry in std::mem::take(&mut self.unsorted) {
            self.separate()?;
            self.whole.out.push(entry.as_ref())?;
        }
        if self.whole.place == Place::Nested || self.count < self.brackets.optional_from {
            return self.whole.out.push(self.brackets.closing);
        }
        self.whole.out.0.remove(0);
        Ok(())
    }
}

macro_rules! members {
    ($($compound:ident: $method:ident($($name:ident)?);)+) => {$(
        impl ser::$compound for Members<'_> {
            type Ok = ();
            type Error = Refusal;

            fn $method<T: Serialize + ?Sized>(&mut self, $($name: Name,)? value: &T) -> Written {
                self.add(None$(.or(Some($name)))?, value)
            }

            fn end(self) -> Written {
                self.close()
            }
        }
    )+};
}

members! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeStruct: serialize_field(name);
    SerializeStructVariant: serialize_field(name);
}

impl ser::SerializeMap for Members<'_> {
    type Ok = ();
    type Error = Refusal;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Written {
        // Each entry takes at least four bytes.
        if self.unsorted.len() > MAX_KEY_BYTES / 4 {
            return Err(fmt::Error.into());
        }
        let mut entry = KeyText::default();
        Part::nested(&mut entry, self.whole.depth).write(key)?;
        entry.push("=").map(|()| self.unsorted.push(entry))
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Written {
        let entry = self.unsorted.last_mut().ok_or_else(|| Refusal("a value has no key".into()))?;
        Part::nested(entry, self.whole.depth).write(value)
    }

    fn end(self) -> Written {
        self.close()
    }
}
