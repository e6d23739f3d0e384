//! Turns values into the bytes that a store holds.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::msgpack::{MAX_CHECKED_BYTES, MessagePack};
use super::record::{Form, MAX_ENCODED_BYTES, buffer_for};
use crate::base::build::BuildId;
use crate::base::limits::check_size;
use crate::{Error, ErrorKind, Result};

/// Encodes a cache's values. Give your own to [`Cache::with_codec`](crate::Cache::with_codec).
///
/// Processes of different builds may share a cache, so `decode` must fail on bytes that it does
/// not understand, not guess. That counts as a miss. Its errors are never logged, in case they
/// quote a value.
///
/// ```
/// use hostcache::{Cache, Codec, Error, Result};
///
/// struct Text;
///
/// impl Codec<String> for Text {
///     fn encode(&self, value: &String) -> Result<Vec<u8>> {
///         Ok(value.clone().into_bytes())
///     }
///
///     fn decode(&self, bytes: &[u8]) -> Result<String> {
///         String::from_utf8(bytes.to_vec()).map_err(Error::other)
///     }
/// }
///
/// let cache = Cache::with_codec("pages", Text).build()?;
/// cache.set("/", "<h1>Shop</h1>".to_owned())?;
/// # Ok::<(), Error>(())
/// ```
pub trait Codec<V>: Send + Sync {
    /// The bytes of `value`.
    ///
    /// # Errors
    /// Fails if the value has no encoding. Make the error with [`Error::other`].
    fn encode(&self, value: &V) -> Result<Vec<u8>>;

    /// The value that `bytes` encode.
    ///
    /// # Errors
    /// Fails if they encode none.
    fn decode(&self, bytes: &[u8]) -> Result<V>;
}

/// Stores bytes as they are, for values such as `Vec<u8>` and `Arc<[u8]>`.
#[derive(Clone, Copy, Debug, Default)]
pub struct RawBytes;

impl<V> Codec<V> for RawBytes
where
    V: AsRef<[u8]> + for<'a> From<&'a [u8]>,
{
    fn encode(&self, value: &V) -> Result<Vec<u8>> {
        let mut bytes = buffer_for(value.as_ref().len());
        bytes.extend_from_slice(value.as_ref());
        Ok(bytes)
    }

    fn decode(&self, bytes: &[u8]) -> Result<V> {
        Ok(bytes.into())
    }
}

type Encode<V> = dyn Fn(&V) -> Result<(Vec<u8>, Form)> + Send + Sync;
type Decode<V> = dyn Fn(&[u8], &Form) -> Result<Option<V>> + Send + Sync;

/// A cache's codec, with errors that are safe to log.
pub(crate) struct ValueCodec<V> {
    encode: Box<Encode<V>>,
    decode: Box<Decode<V>>,
    has_checked: AtomicBool,
}

impl<V: 'static> ValueCodec<V> {
    pub(crate) fn new(
        encode: impl Fn(&V) -> Result<(Vec<u8>, Form)> + Send + Sync + 'static,
        decode: impl Fn(&[u8], &Form) -> Result<Option<V>> + Send + Sync + 'static,
    ) -> Self {
        Self { encode: Box::new(encode), decode: Box::new(decode), has_checked: false.into() }
    }

    pub(crate) fn message_pack() -> Self
    where
        V: Serialize + DeserializeOwned,
    {
        let encoder = Arc::new(MessagePack::new(BuildId::current()));
        let decoder = encoder.clone();
        Self::new(
            move |value| encoder.encode(value),
            move |bytes, form| decoder.decode(bytes, form),
        )
    }

    pub(crate) fn custom(codec: impl Codec<V> + 'static) -> Self {
        let encoder = Arc::new(codec);
        let decoder = encoder.clone();
        let encode = move |value: &V| {
            let bytes = encoder.encode(value).map_err(failed::<V>("encode"))?;
            check_size("encoded value", bytes.len(), MAX_ENCODED_BYTES)?;
            Ok((bytes, Form::Compact))
        };
        Self::new(encode, move |bytes, form| match form {
            Form::Blob(_) => Ok(None),
            _ => decoder.decode(bytes).map(Some),
        })
    }

    pub(crate) fn encode(&self, value: &V) -> Result<(Vec<u8>, Form)> {
        (self.encode)(value).map_err(|error| match error.kind() {
            ErrorKind::InvalidInput | ErrorKind::Codec => error,
            _ => failed::<V>("encode")(error),
        })
    }

    /// `None` if the value was written from a type of another shape.
    pub(crate) fn decode(&self, bytes: &[u8], form: &Form) -> Result<Option<V>> {
        (self.decode)(bytes, form).map_err(failed::<V>("decode"))
    }

    /// Fails if what was just encoded does not decode. A release build checks only one value.
    pub(crate) fn check_readable(&self, bytes: &[u8], form: &Form) -> Result<()> {
        if bytes.len() > MAX_CHECKED_BYTES
            || (self.has_checked.load(Relaxed) && !cfg!(debug_assertions))
        {
            return Ok(());
        }
        self.has_checked.store(true, Relaxed);
        (self.decode)(bytes, form).map(drop).map_err(|cause| {
            let message = format!(
                "a value of the type {} was encoded but cannot be decoded, so no other process can \
                 use it; the likely cause is a field that only JSON can read, such as RawValue, or \
                 one that is written and read differently, as with skip_serializing and no default",
                std::any::type_name::<V>()
            );
            Error::new(ErrorKind::Codec, message).caused_by(cause)
        })
    }
}

/// A codec's own message may quote a value, so it becomes only the cause.
fn failed<V>(operation: &str) -> impl Fn(Error) -> Error {
    move |cause| {
        let name = std::any::type_name::<V>();
        Error::new(ErrorKind::Codec, format!("cannot {operation} a value of the type {name}"))
            .caused_by(cause)
    }
}
