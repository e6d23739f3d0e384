//! Turns arbitrary text into file names that are safe and distinct on every filesystem.

use std::fmt::Write;

use xxhash_rust::xxh3::xxh3_128;

/// Longer names are cut here and end in a hash.
const READABLE_BYTES: usize = 64;

/// Escapes all but lower-case letters, digits, `-`, `_` and inner dots. Capitals are escaped
/// because Windows and macOS ignore case.
pub(crate) fn escape(name: &str) -> String {
    if name.is_empty() {
        return "%".to_owned();
    }
    let mut escaped = String::with_capacity(name.len().min(READABLE_BYTES));
    for (index, byte) in name.bytes().enumerate() {
        if escaped.len() >= READABLE_BYTES {
            return format!("{escaped}~{:032x}", xxh3_128(name.as_bytes()));
        }
        let is_plain = match byte {
            _ if index == 0 && is_windows_device(name) => false,
            b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' => true,
            b'.' => index > 0 && index + 1 < name.len(),
            _ => false,
        };
        if is_plain {
            escaped.push(byte.into());
        } else {
            write!(escaped, "%{byte:02x}").ok();
        }
    }
    escaped
}

fn is_windows_device(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or(name).as_bytes();
    matches!(
        stem,
        b"con"
            | b"prn"
            | b"aux"
            | b"nul"
            | [b'c', b'o', b'm', b'0'..=b'9']
            | [b'l', b'p', b't', b'0'..=b'9']
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn escapes_what_a_filesystem_would_interpret() {
        for (name, escaped) in [
            ("products", "products"),
            ("shop.v2_a-b", "shop.v2_a-b"),
            ("", "%"),
            ("..", "%2e%2e"),
            ("a/b\\c:\0", "a%2fb%5cc%3a%00"),
            ("Shop", "%53hop"),
            ("nul", "%6eul"),
            ("com1.txt", "%63om1.txt"),
            ("end. ", "end.%20"),
        ] {
            assert_eq!(escape(name), escaped);
        }
    }

    proptest! {
        #[test]
        fn distinct_names_stay_distinct_and_short(stem in ".{0,90}", a in ".{0,3}", b in ".{0,3}") {
            let (left, right) = (escape(&format!("{stem}{a}")), escape(&format!("{stem}{b}")));
            prop_assert_eq!(left.to_lowercase() == right.to_lowercase(), a == b);
            prop_assert!(left.len() <= 100 && !left.starts_with('.') && !left.contains(['/', '\\']));
        }
    }
}
