//! A key's text, as memory holds it.

/// The longest text that fits beside its length and variant in three words.
const INLINE_BYTES: usize = 22;

/// A short key lies within its entry, so that a hit follows one pointer fewer.
pub(crate) enum Text {
    Inline(u8, [u8; INLINE_BYTES]),
    Boxed(Box<[u8]>),
}

impl Text {
    #[inline]
    pub(super) fn new(text: &str) -> Self {
        let mut inline = [0; INLINE_BYTES];
        let Some(start) = inline.get_mut(..text.len()) else {
            return Self::Boxed(text.as_bytes().into());
        };
        start.copy_from_slice(text.as_bytes());
        Self::Inline(text.len() as u8, inline)
    }

    #[inline]
    fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Inline(len, bytes) => &bytes[..usize::from(*len)],
            Self::Boxed(bytes) => bytes,
        }
    }

    pub(crate) fn as_str(&self) -> &str {
        str::from_utf8(self.as_bytes()).unwrap_or_default()
    }

    /// Most keys fit in two words, which may overlap. Comparing those saves a call of `memcmp`.
    #[inline]
    pub(super) fn is(&self, text: &str) -> bool {
        fn ends<const N: usize>(text: &[u8]) -> Option<([u8; N], [u8; N])> {
            Some((*text.first_chunk()?, *text.last_chunk()?))
        }
        let (ours, theirs) = (self.as_bytes(), text.as_bytes());
        match theirs.len() {
            len if len != ours.len() => false,
            8..=16 => ends::<8>(ours) == ends(theirs),
            4..8 => ends::<4>(ours) == ends(theirs),
            _ => ours == theirs,
        }
    }
}
