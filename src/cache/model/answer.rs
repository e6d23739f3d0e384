//! What a read gives back.

/// A value, and whether it is fresh. It will never have more variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer<V> {
    /// The value is within its lifetime.
    Fresh(V),
    /// The value has expired, and stands in for one that could not be had.
    Stale(V),
}

impl<V> Answer<V> {
    /// Whether the value has expired.
    pub fn is_stale(&self) -> bool {
        matches!(self, Self::Stale(_))
    }

    /// The value, fresh or not.
    pub fn into_value(self) -> V {
        let (Self::Fresh(value) | Self::Stale(value)) = self;
        value
    }
}
