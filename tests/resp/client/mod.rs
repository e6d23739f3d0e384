//! The client against scripted servers, and the native fill commands against a fake Ruvio.

mod connections;
mod executor;
mod fake_ruvio;
mod fill_commands;
mod mock;
mod native_fill;
mod outcomes;
mod pipelines;
mod redirects;
mod secrets;
mod urls;
