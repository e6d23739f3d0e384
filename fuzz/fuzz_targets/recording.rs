//! A command's output, in both versions. Its decoders belong to the program, not the library.

#![no_main]
#![allow(dead_code, reason = "the program uses more of these files")]

#[path = "../../src/bin/hostcache/recording/format.rs"]
mod format;
#[path = "../../src/bin/hostcache/stream.rs"]
mod stream;
#[path = "../../src/bin/hostcache/recording/version1.rs"]
mod version1;

use std::io::Cursor;

use format::{Decoder, Ending, Item};

fn ending_of(bytes: &[u8]) -> Option<Ending> {
    let mut decoder = Decoder::new(bytes).ok()?;
    loop {
        if let Item::End(ending) = decoder.next_item().ok()? {
            return Some(ending);
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let peeked = Ending::peek(Cursor::new(bytes)).ok();
    assert!(ending_of(bytes).is_none_or(|ending| Some(ending) == peeked));
    assert!(version1::upgrade(bytes).is_none_or(|upgraded| ending_of(&upgraded).is_some()));
});
