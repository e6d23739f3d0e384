//! The least that a Rust process costs.

fn main() {}
