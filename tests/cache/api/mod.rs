//! The public API as an outside program writes it. A compile error here is a breaking change.

mod bounds;
mod core_api;
mod destructors;
mod loader_errors;
mod typed_keys;
