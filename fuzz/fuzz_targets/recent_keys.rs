#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    hostcache::fuzzing::recent_keys(bytes);
});
