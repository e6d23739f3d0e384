use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::*;
use crate::fuzzing::{self, read_replies, seeded, write_reply};

fn replies() -> impl Strategy<Value = Vec<Reply>> {
    let leaf = prop_oneof![
        Just(Reply::Nil),
        "[ -~é]{0,8}".prop_map(Reply::Status),
        "[ -~é]{0,8}".prop_map(Reply::Error),
        prop_oneof![any::<i64>(), Just(i64::MIN), Just(i64::MAX)].prop_map(Reply::Integer),
        vec(prop_oneof![any::<u8>(), Just(b'\r'), Just(b'\n')], 0..24).prop_map(Reply::Bulk),
    ];
    vec(leaf.prop_recursive(4, 24, 4, |inner| vec(inner, 0..4).prop_map(Reply::Array)), 1..4)
}

fn wire(replies: &[Reply]) -> Vec<u8> {
    let mut bytes = Vec::new();
    replies.iter().for_each(|reply| write_reply(reply, &mut bytes));
    bytes
}

fn split<'a>(bytes: &'a [u8], cuts: &[Index]) -> Vec<&'a [u8]> {
    let mut cuts: Vec<_> = cuts.iter().map(|cut| cut.index(bytes.len() + 1)).collect();
    cuts.extend([0, bytes.len()]);
    cuts.sort_unstable();
    cuts.windows(2).map(|ends| &bytes[ends[0]..ends[1]]).collect()
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn replies_decode_however_they_are_split(replies in replies(), cuts in vec(any::<Index>(), 0..8)) {
        let (bytes, expected) = (wire(&replies), (replies, None));
        prop_assert_eq!(&read_replies(split(&bytes, &cuts)), &expected);
        prop_assert_eq!(&read_replies(bytes.chunks(1)), &expected);
    }

    #[test]
    fn damaged_replies_fare_alike_however_they_are_split(
        replies in replies(),
        (at, byte) in any::<(Index, u8)>(),
        cuts in vec(any::<Index>(), 0..8),
    ) {
        let mut bytes = wire(&replies);
        *at.get_mut(&mut bytes) = byte;
        prop_assert_eq!(read_replies(split(&bytes, &cuts)), read_replies([&*bytes]));
        fuzzing::resp(&bytes);
    }
}

#[track_caller]
fn assert_refused(text: &str, why: &str) {
    for size in [1, text.len()] {
        let (replies, error) = read_replies(text.as_bytes().chunks(size));
        assert_eq!(replies, []);
        assert!(error.as_ref().is_some_and(|error| error.contains(why)), "{error:?}");
    }
}

/// The decoder has no objection so far, and has this many whole replies.
#[track_caller]
fn assert_reads(text: &str, count: usize) {
    for size in [1, text.len()] {
        let (replies, error) = read_replies(text.as_bytes().chunks(size));
        assert_eq!((replies.len(), error), (count, None));
    }
}

#[test]
fn malformed_replies_are_refused() {
    assert_refused("%1\r\n", "not RESP2");
    assert_refused("+OK\n", "no CR");
    assert_refused(":\r\n", "malformed number");
    assert_refused(":9223372036854775808\r\n", "malformed number");
    assert_refused("$1\r\nab\r\n", "longer than announced");
    assert_refused("$-2\r\n", "negative");
    assert_refused("*-2\r\n", "negative");
}

#[test]
fn a_line_may_have_16_kib() {
    let line = |bytes: usize| format!("+{}\r\n", "a".repeat(bytes - 3));
    assert_reads(&line(16_384), 1);
    assert_refused(&line(16_385), "16 KiB");
    assert_refused(&"+".repeat(16_385), "16 KiB");
}

#[test]
fn arrays_may_nest_16_deep() {
    let nested = |depth, innermost| "*1\r\n".repeat(depth) + innermost;
    assert_reads(&nested(16, ":1\r\n"), 1);
    assert_reads(&nested(15, "*0\r\n"), 1);
    assert_refused(&nested(17, ":1\r\n"), "16 deep");
    assert_refused(&nested(16, "*0\r\n"), "16 deep");
}

#[test]
fn a_string_may_have_64_mib() {
    assert_reads("$67108864\r\n", 0);
    assert_refused("$67108865\r\n", "64 MiB");
}

#[test]
fn elements_are_counted_over_one_whole_reply() {
    assert_reads("*1048576\r\n", 0);
    assert_refused("*1048577\r\n", "elements");
    assert_reads("*2\r\n*1048574\r\n", 0);
    assert_refused("*2\r\n*1048575\r\n", "elements");
    assert_reads("*1\r\n:1\r\n*1048576\r\n", 1);
}

#[test]
fn bytes_are_counted_over_one_whole_reply() {
    // Everything counts but the CRLF that follows a string's bytes.
    let first = (1 << 20) - "*2\r\n$1048551\r\n$67108864\r\n".len();
    let reply = |first| format!("*2\r\n${first}\r\n{}\r\n$67108864\r\n", "a".repeat(first));
    let (fits, too_large) = (reply(first), reply(first + 1));
    assert_eq!(read_replies([b"+OK\r\n", fits.as_bytes()]).1, None);
    assert!(read_replies([too_large.as_bytes()]).1.unwrap().contains("65 MiB"));
}

#[test]
fn an_announced_length_allocates_nothing() {
    let mut decoder = Decoder::default();
    assert_eq!(decoder.decode(&mut &b"*1048576\r\n$67108864\r\n"[..]).unwrap(), None);
    let capacity = |decoder: &Decoder| decoder.bulk.as_ref().unwrap().0.capacity();
    assert_eq!((decoder.arrays[0].0.capacity(), capacity(&decoder)), (0, 0));
    for pieces in 1..100 {
        assert_eq!(decoder.decode(&mut &[0; 100][..]).unwrap(), None);
        assert!(capacity(&decoder) <= 2 * 100 * pieces);
    }
}
