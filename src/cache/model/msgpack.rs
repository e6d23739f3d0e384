//! The default codec: MessagePack with named fields, so that reordering them cannot swap values.
//!
//! Any tool can read the value's bytes. What MessagePack cannot say goes into [`notes`] beside them.

mod notes;
mod reader;
mod shape;
mod tokens;
mod writer;

use std::any::{Any, TypeId};
use std::fmt::Display;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::Xxh3Default;

use self::tokens::{Token, Tokens};
use self::writer::Written;
use super::record::{Form, MAX_ENCODED_BYTES, buffer_for};
use crate::base::build::BuildId;
use crate::base::limits::check_size;
use crate::{Error, ErrorKind, Result};

/// Deeper values could overflow the stack of the thread that decodes them.
const MAX_DEPTH: usize = 128;

/// A larger value is not read back, because that would take more copies of it.
pub(super) const MAX_CHECKED_BYTES: usize = 8 << 20;

/// A larger value is measured first, because a growing buffer takes up to three times its size.
const MAX_UNMEASURED_BYTES: usize = 1 << 20;

pub(super) struct MessagePack<V> {
    /// Stands for this build's `V`, whose own values need no check of their shape.
    type_id: u64,
    values: PhantomData<fn(V) -> V>,
}

impl<V: Serialize + DeserializeOwned + 'static> MessagePack<V> {
    pub(super) fn new(build: BuildId) -> Self {
        let mut hasher = Xxh3Default::new();
        (build.0, TypeId::of::<V>()).hash(&mut hasher);
        Self { type_id: hasher.finish(), values: PhantomData }
    }

    pub(super) fn encode(&self, value: &V) -> Result<(Vec<u8>, Form)> {
        let (bytes, notes) = match (value as &dyn Any).downcast_ref::<Vec<u8>>() {
            Some(bytes) => (write_byte_vector(bytes)?, Vec::new()),
            None => {
                let written = write(value)?;
                refuse_if_changed::<V>(&written)?;
                (written.bytes, written.notes)
            }
        };
        Ok((bytes, Form::Typed { type_id: self.type_id, notes }))
    }

    /// `None` if the value has another shape than `V`.
    pub(super) fn decode(&self, bytes: &[u8], form: &Form) -> Result<Option<V>> {
        let (is_own, notes) = match form {
            Form::Typed { type_id, notes } => (*type_id == self.type_id, notes),
            Form::Compact => return read_compact(bytes).map(Some),
            Form::Readable => return read_readable(bytes).map(Some),
            Form::Blob(_) => return Ok(None),
        };
        if let Some(value) = read_byte_vector(bytes) {
            return Ok(Some(value));
        }
        match reader::read(bytes, notes) {
            Ok(value) if is_own || has_shape_of(bytes, notes, &value) => Ok(Some(value)),
            Ok(_) => Ok(None),
            Err(Fault::OtherShape(_)) if !is_own => Ok(None),
            Err(fault) => Err(Error::other(fault)),
        }
    }
}

fn write(value: &impl Serialize) -> Result<Written> {
    let first = writer::write(value, buffer_for(0), MAX_UNMEASURED_BYTES).map_err(Error::other)?;
    let len = first.len;
    check_size("encoded value", len + first.notes.len(), MAX_ENCODED_BYTES)?;
    if len <= MAX_UNMEASURED_BYTES {
        return Ok(first);
    }
    drop(first);
    writer::write(value, buffer_for(len), usize::MAX).map_err(Error::other)
}

/// Serde would take these bytes one at a time.
fn write_byte_vector(bytes: &[u8]) -> Result<Vec<u8>> {
    const LONGEST_HEADER: usize = 5;
    check_size("encoded value", LONGEST_HEADER + bytes.len(), MAX_ENCODED_BYTES)?;
    let mut out = buffer_for(bytes.len());
    rmp::encode::write_bin(&mut out, bytes).map_err(Error::other)?;
    Ok(out)
}

/// `None` unless `V` is `Vec<u8>` and the value is a sequence of bytes.
fn read_byte_vector<V: 'static>(bytes: &[u8]) -> Option<V> {
    let mut value = None::<V>;
    let vector = (&mut value as &mut dyn Any).downcast_mut::<Option<Vec<u8>>>()?;
    if let Ok((Token::Bin(bytes), _)) = Tokens::new(bytes, &[]).next() {
        *vector = Some(bytes.to_vec());
    }
    value
}

/// A type's own attributes can lose what no format could keep, such as which variant was meant.
///
/// A value that cannot be decoded at all passes, because no reader gets a wrong answer from it.
fn refuse_if_changed<V: Serialize + DeserializeOwned + 'static>(written: &Written) -> Result<()> {
    if written.len > MAX_CHECKED_BYTES || TypeId::of::<V>() == TypeId::of::<String>() {
        return Ok(());
    }
    let Ok(decoded) = reader::read::<V>(&written.bytes, &written.notes) else { return Ok(()) };
    let again = write(&decoded)?;
    if again.types == written.types && shape::is_same_value(&again.bytes, &written.bytes) {
        return Ok(());
    }
    let message = format!(
        "a value of the type {} would be read back as a different one, so it is not stored; the \
         likely cause is an untagged enum with an earlier variant that also fits, a flattened \
         Option, or a skipped field that differs from its default",
        std::any::type_name::<V>()
    );
    Err(Error::new(ErrorKind::Codec, message))
}

/// `Deserialize` does not say which fields it filled in or which numbers it converted, so the value
/// that was `decoded` is written again and compared.
fn has_shape_of(bytes: &[u8], notes: &[u8], decoded: &impl Serialize) -> bool {
    write(decoded).is_ok_and(|wanted| {
        let (stored, wanted) = ((bytes, notes), (&*wanted.bytes, &*wanted.notes));
        stored == wanted || shape::covers(stored, wanted).unwrap_or(false)
    })
}

/// The command line stores JSON with no type to tell it that the value has two forms, so both are
/// tried.
fn read_compact<V: DeserializeOwned>(bytes: &[u8]) -> Result<V> {
    let mut deserializer = rmp_serde::Deserializer::from_read_ref(bytes);
    deserializer.set_max_depth(MAX_DEPTH);
    V::deserialize(&mut deserializer)
        .or_else(|error| read_readable(bytes).map_err(|_| Error::other(error)))
}

fn read_readable<V: DeserializeOwned>(bytes: &[u8]) -> Result<V> {
    let mut deserializer = rmp_serde::Deserializer::from_read_ref(bytes).with_human_readable();
    deserializer.set_max_depth(MAX_DEPTH);
    V::deserialize(&mut deserializer).map_err(Error::other)
}

/// Why a value could not be written or read.
#[derive(Debug, thiserror::Error)]
enum Fault {
    /// The value lacks a field that its reader requires.
    #[error("{0}")]
    OtherShape(Box<str>),
    #[error("{0}")]
    Invalid(Box<str>),
}

impl Fault {
    #[cold]
    fn invalid(message: impl Display) -> Self {
        Self::Invalid(message.to_string().into())
    }
}

impl serde::ser::Error for Fault {
    fn custom<T: Display>(message: T) -> Self {
        Self::invalid(message)
    }
}

impl serde::de::Error for Fault {
    fn custom<T: Display>(message: T) -> Self {
        match message.to_string() {
            // An untagged enum drops its variants' errors, and has only these words for them.
            text if text.starts_with("data did not match any variant") => {
                Self::OtherShape(text.into())
            }
            text => Self::Invalid(text.into()),
        }
    }

    fn missing_field(field: &'static str) -> Self {
        Self::OtherShape(format!("missing field `{field}`").into())
    }
}

#[cfg(test)]
mod tests;
