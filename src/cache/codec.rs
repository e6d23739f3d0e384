//! Turns values into the bytes that a store holds.

use serde::Serialize;
use serde::de::DeserializeOwned;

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
        Ok(value.as_ref().to_vec())
    }

    fn decode(&self, bytes: &[u8]) -> Result<V> {
        Ok(bytes.into())
    }
}

/// The default codec. Fields are named, so that reordering them cannot swap their values.
pub(super) struct MessagePack;

/// Deeper values could overflow the stack of the thread that decodes them.
const MAX_DEPTH: usize = 128;

impl<V: Serialize + DeserializeOwned> Codec<V> for MessagePack {
    fn encode(&self, value: &V) -> Result<Vec<u8>> {
        rmp_serde::to_vec_named(value).map_err(Error::other)
    }

    fn decode(&self, bytes: &[u8]) -> Result<V> {
        let mut deserializer = rmp_serde::Deserializer::from_read_ref(bytes);
        deserializer.set_max_depth(MAX_DEPTH);
        V::deserialize(&mut deserializer).map_err(Error::other)
    }
}

/// Wraps a codec's error in a message that is safe to log.
pub(super) fn codec_error<V>(operation: &str, cause: Error) -> Error {
    let message = format!("cannot {operation} a value of the type {}", std::any::type_name::<V>());
    Error::new(ErrorKind::Codec, message).caused_by(cause)
}
