//! A stored value with its expiry: `RDC1\n<absolute-ms-or-0>\n<sliding-ms-or-0>\n<payload>`.

use crate::clock::{Timestamp, millis};
use crate::expiry::Lifetime;
use crate::{Error, ErrorKind, Result};

const MAGIC: &[u8] = b"RDC1\n";

/// What the envelope may add to a payload, with room to spare.
pub(super) const RESERVED_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Envelope<'a> {
    pub(crate) lifetime: Lifetime,
    pub(crate) payload: &'a [u8],
}

impl<'a> Envelope<'a> {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let (deadline, sliding) = self.lifetime.to_millis();
        [MAGIC, format!("{deadline}\n{sliding}\n").as_bytes(), self.payload].concat()
    }

    pub(crate) fn decode(bytes: &'a [u8]) -> Result<Self> {
        if bytes.starts_with(b"RDC2\n") {
            let message = "the entry has an RDC2 envelope (tags or a stale period), and this store reads only RDC1";
            return Err(Error::new(ErrorKind::UnsupportedFormat, message));
        }
        let fields = || {
            let (deadline, rest) = number(bytes.strip_prefix(MAGIC)?)?;
            let (sliding, payload) = number(rest)?;
            Some(Self { lifetime: Lifetime::from_millis(deadline, sliding), payload })
        };
        fields()
            .ok_or_else(|| Error::new(ErrorKind::Damaged, "the entry is not a valid RDC1 envelope"))
    }
}

/// ASCII digits up to a line feed, which fit an `i64`.
fn number(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let (digits, rest) = bytes.split_at(bytes.iter().position(|byte| !byte.is_ascii_digit())?);
    let number: i64 = str::from_utf8(digits).ok()?.parse().ok()?;
    Some((number.unsigned_abs(), rest.strip_prefix(b"\n")?))
}

/// The expiry that the server applies to a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NativeExpiry {
    None,
    /// `PX`, by the server's clock.
    After(u64),
    /// `PXAT`.
    At(u64),
}

impl NativeExpiry {
    pub(crate) fn of(lifetime: Lifetime, now: Timestamp) -> Self {
        match (lifetime.sliding, lifetime.deadline) {
            (Some(window), deadline) if deadline.is_none_or(|deadline| now + window < deadline) => {
                Self::After(millis(window))
            }
            (_, Some(deadline)) => Self::At(deadline.0),
            (_, None) => Self::None,
        }
    }

    /// The option of `SET`, and its number.
    pub(super) fn option(self) -> Option<(&'static str, u64)> {
        match self {
            Self::None => None,
            Self::After(millis) => Some(("PX", millis)),
            Self::At(millis) => Some(("PXAT", millis)),
        }
    }
}
