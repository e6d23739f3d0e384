//! The one server among several that an error is about.

use std::fmt::Debug;
use std::sync::Weak;

/// Tells a store's servers apart. A store that is all one piece has only the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct NodeId(pub(crate) u64);

pub(crate) type OnRecovery = dyn Fn() + Send + Sync;

/// A server that could not be reached.
pub(crate) trait Node: Debug + Send + Sync {
    fn id(&self) -> NodeId;

    /// Calls `on_recovery` as soon as the server answers, unless it has been dropped by then.
    fn watch(&self, on_recovery: Weak<OnRecovery>);
}
