//! What the targets in `fuzz/` check. Each check takes any bytes, and panics if a property fails.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::base::circle::{Circle, to_words};
use crate::base::clock::Timestamp;
use crate::base::sys::Words;
use crate::cache::model::codec::ValueCodec;
use crate::cache::model::record::{Form, Record};
use crate::cache::store::markers::Marker;
use crate::host::mailbox::message_log::{self, MessageLog, Next};
use crate::host::store::format1::{CHECKSUM_OFFSET, Entry, HEADER_BYTES};
use crate::host::store::rebuild::copy;
use crate::host::store::shard::{Shard, Use};
use crate::parts::blob::BlobId;
use crate::parts::change_log::{self, Change, ChangeLog, NameHash, RING_LEN};
use crate::parts::recent_keys::{Fate, MissReason, RecentKeys};
use crate::resp::codec::{self, Decoder};
use crate::resp::envelope::{Envelope, NativeExpiry};
use crate::resp::write_log::entry::{Id, Kind, read_entries};
use crate::resp::write_log::link::Link;
use crate::{ErrorKind, Message, Reply};

/// What the decoder made of a check's input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It was read, and survived a round trip.
    Accepted,
    /// It was refused, or is incomplete.
    Rejected,
}

/// An envelope encodes to the bytes that it came from, less any leading zeros.
pub fn envelope(bytes: &[u8]) -> Verdict {
    let Ok(envelope) = Envelope::decode(bytes) else { return Verdict::Rejected };
    let encoded = envelope.encode();
    assert_eq!(Envelope::decode(&encoded).unwrap(), envelope);

    let lines = |bytes| <[u8]>::splitn(bytes, 4, |byte| *byte == b'\n').collect::<Vec<_>>();
    let (read, written) = (lines(bytes), lines(&encoded));
    assert_eq!((read[0], read[3]), (written[0], written[3]));
    for field in [1, 2] {
        let padding = read[field].strip_suffix(written[field]).unwrap();
        assert!(padding.iter().all(|byte| *byte == b'0'));
    }

    let now = Timestamp::LATEST;
    let end = match NativeExpiry::of(envelope.lifetime, now) {
        NativeExpiry::None => Timestamp::NEVER,
        NativeExpiry::After(millis) => Timestamp(now.0 + millis),
        NativeExpiry::At(millis) => Timestamp(millis),
    };
    assert_eq!(end, envelope.lifetime.end(now));
    Verdict::Accepted
}

/// Replies are the same however their bytes are split, and replies and commands round-trip.
pub fn resp(bytes: &[u8]) -> Verdict {
    let whole = read_replies([bytes]);
    let hash = xxh3_64(bytes) as usize;
    let (front, back) = bytes.split_at(hash % (bytes.len() + 1));
    assert_eq!(read_replies([front, back]), whole);
    assert_eq!(read_replies(bytes.chunks(1)), whole);
    assert_eq!(read_replies(bytes.chunks(2 + hash % 15)), whole);

    let arguments = [front, back];
    let mut command = Vec::new();
    let halves = arguments.map(|bytes| bytes.split_at(bytes.len() / 2).into());
    codec::encode(halves.into_iter(), &mut command).unwrap();
    let echo = Reply::Array(arguments.map(|bytes| Reply::Bulk(bytes.to_vec())).into());
    assert_eq!(read_replies([&*command]), (vec![echo], None));

    let (replies, error) = whole;
    let mut encoded = Vec::new();
    replies.iter().for_each(|reply| write_reply(reply, &mut encoded));
    // Replacement characters are longer than broken UTF-8, and can take a line past its limit.
    if encoded.len() <= codec::MAX_LINE_BYTES || str::from_utf8(bytes).is_ok() {
        assert_eq!(read_replies([&*encoded]), (replies.clone(), None));
    }
    if replies.is_empty() || error.is_some() { Verdict::Rejected } else { Verdict::Accepted }
}

/// The whole replies in `pieces`, and the error that ended them.
pub(crate) fn read_replies<'a>(
    pieces: impl IntoIterator<Item = &'a [u8]>,
) -> (Vec<Reply>, Option<String>) {
    let (mut decoder, mut replies) = (Decoder::default(), Vec::new());
    for mut piece in pieces {
        while !piece.is_empty() {
            match decoder.decode(&mut piece) {
                Ok(reply) => replies.extend(reply),
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::Protocol);
                    return (replies, Some(error.to_string()));
                }
            }
        }
    }
    (replies, None)
}

/// Appends `reply` as a server sends it.
pub(crate) fn write_reply(reply: &Reply, out: &mut Vec<u8>) {
    let mut line = |line: String| out.extend([line.as_bytes(), b"\r\n"].concat());
    match reply {
        Reply::Nil => line("$-1".into()),
        Reply::Status(text) => line(format!("+{text}")),
        Reply::Error(text) => line(format!("-{text}")),
        Reply::Integer(number) => line(format!(":{number}")),
        Reply::Bulk(bytes) => {
            line(format!("${}", bytes.len()));
            out.extend([bytes.as_slice(), b"\r\n"].concat());
        }
        Reply::Array(items) => {
            line(format!("*{}", items.len()));
            items.iter().for_each(|item| write_reply(item, out));
        }
    }
}

/// A message round-trips, is refused when cut short, and keeps its target when announced again.
pub fn message(bytes: &[u8]) -> Verdict {
    let Ok(message) = Message::decode(bytes) else { return Verdict::Rejected };
    let encoded = message.encode();
    assert!(encoded.len() <= Message::MAX_BYTES);
    assert_eq!(Message::decode(&encoded).unwrap(), message);
    assert!(Message::decode(&encoded[..xxh3_64(bytes) as usize % encoded.len()]).is_err());
    if ![message.source_id(), message.key()].concat().contains(char::REPLACEMENT_CHARACTER) {
        assert!(bytes.starts_with(&encoded));
    }
    // No tick count may make this panic.
    std::hint::black_box(message.timestamp());

    let (action, key) = message.target().announcement(message.action());
    let announced = Message::new(message.source_id(), action, &key).unwrap();
    assert_eq!((announced.action(), announced.target()), (message.action(), message.target()));
    Verdict::Accepted
}

/// A server's write log is read without a panic, and each of its entries round-trips.
pub fn write_log(bytes: &[u8]) -> Verdict {
    let entries = read_replies([bytes]).0.first().and_then(read_entries);
    let Some(entries) = entries else { return Verdict::Rejected };
    for (id, kind) in entries {
        assert_eq!(Id::read(&Reply::Bulk(id.to_string().into())), Some(id));
        match kind {
            Kind::Intent(intent) => {
                assert!(id.deadline(intent.time_to_land) < 1 << 53);
                assert_eq!(Kind::decode(Kind::INTENT, &intent.encode()), kind);
            }
            Kind::Completion(done) => assert_eq!(Kind::decode("c", &done.encode()), kind),
            Kind::Start | Kind::Unknown => {}
        }
    }
    Verdict::Accepted
}

/// An entry of format 1 gives the value that it holds, and its checksums notice a flipped bit.
///
/// The verdict is on the input with its checksums put right, which a fuzzer cannot do.
pub fn file_entry(bytes: &[u8]) -> Verdict {
    let as_given = Entry::decode(bytes.to_vec());
    let mut sealed = bytes.to_vec();
    let Some((header, body)) = sealed.split_first_chunk_mut::<HEADER_BYTES>() else {
        assert_eq!(as_given.unwrap_err().kind(), ErrorKind::Damaged);
        return Verdict::Rejected;
    };
    let number = |at: usize| u32::from_le_bytes(header[at..][..4].try_into().unwrap()) as usize;
    let (key, rest) = body.split_at(number(4).min(body.len()));
    let value = rest[..number(8).min(rest.len())].to_vec();
    let end = HEADER_BYTES + key.len() + value.len();
    header[40..48].copy_from_slice(&xxh3_64_with_seed(&value, xxh3_64(key)).to_le_bytes());
    let checksum = xxh3_64(&header[..CHECKSUM_OFFSET]);
    header[CHECKSUM_OFFSET..][..8].copy_from_slice(&checksum.to_le_bytes());
    assert!(as_given.is_err() || sealed == bytes);

    let Ok(entry) = Entry::decode(sealed.clone()) else { return Verdict::Rejected };
    assert_eq!(entry.value, value);
    for checked in [0..CHECKSUM_OFFSET + 8, HEADER_BYTES..end] {
        let mut damaged = sealed.clone();
        damaged[checked.clone()].copy_from_slice(&flip_a_bit(&sealed[checked], bytes));
        assert_eq!(Entry::decode(damaged).unwrap_err().kind(), ErrorKind::Damaged);
    }
    Verdict::Accepted
}

/// `count` words that start with `bytes`.
fn mapped(bytes: &[u8], count: usize) -> Words {
    let words = Words::private(count).unwrap();
    Circle(&words).store(0, to_words(bytes).take(count));
    words
}

/// Whatever a shard's file holds, a read by name agrees with the scan, and a rebuilt shard has no
/// record that the old one did not.
pub fn shard(bytes: &[u8]) -> Verdict {
    let count = (bytes.len() / 8).max(1);
    let Ok(old) = Shard::open(1, mapped(bytes, count)) else { return Verdict::Rejected };
    let records = |shard: &Shard| -> Vec<_> {
        let slots = shard
            .index()
            .iter()
            .filter_map(|word| shard.through(word, |at| shard.record(at)).ok()?);
        slots.map(|(name, stored)| (name, stored.packed)).collect()
    };
    let before = records(&old);
    for (name, _) in &before {
        if let Ok(Some(found)) = old.read(name, Use::Counted) {
            assert!(before.contains(&(name.clone(), found.packed)));
        }
    }
    let new = Shard::format(3, mapped(&[], count), old.geometry.buckets);
    copy(&old, &new, |_| true);
    assert!(records(&new).iter().all(|record| before.contains(record)));
    if before.is_empty() { Verdict::Rejected } else { Verdict::Accepted }
}

/// Whatever a change log holds, a write can be marked and appended, and then reads back.
pub fn change_log(bytes: &[u8]) -> Verdict {
    let words = mapped(bytes, change_log::LOG_WORDS);
    let (log, key) = (ChangeLog(words[..].try_into().unwrap()), NameHash::of(bytes));
    let is_whole = log.replay(log.head().saturating_sub(RING_LEN), log.head(), drop).is_some();
    let _intent = log.intend(Change::Key(key));
    assert!(log.writes_under_way(key, None).touch(key, std::iter::empty()));
    let (position, mut replayed) = (log.append(Change::Key(key)), Vec::new());
    log.replay(position, log.head(), |change| replayed.push(change)).unwrap();
    assert_eq!(replayed, [Change::Key(key)]);
    if is_whole { Verdict::Accepted } else { Verdict::Rejected }
}

/// Whatever a message log holds, reading it comes to an end, and a new message reads back.
pub fn message_log(bytes: &[u8]) -> Verdict {
    let words = mapped(bytes, message_log::LOG_WORDS);
    let (log, mut position) = (MessageLog(words[..].try_into().unwrap()), 0);
    while let Next::Message(_, after) = log.read(position) {
        assert!(after > position);
        position = after;
    }
    let (head, message) = (log.head(), &bytes[..bytes.len().min(100)]);
    log.append(message);
    assert_eq!(log.read(head), Next::Message(message.to_vec(), log.head()));
    if position == head { Verdict::Accepted } else { Verdict::Rejected }
}

/// A record round-trips, but not under another key, cut short or with a flipped bit.
///
/// The input is read as a whole record, or else as a version and what follows the checksum.
pub fn cache_record(bytes: &[u8]) -> Verdict {
    let whole = Record::decode("key", bytes.to_vec()).ok();
    let record = whole.or_else(|| Record::decode_body(bytes.to_vec(), 1, *bytes.first()?));
    let Some(mut record) = record else { return Verdict::Rejected };
    let read = record.clone();
    let encoded = record.encode("key").to_vec();
    assert_eq!(Record::decode("key", encoded.clone()).unwrap(), record);
    assert_eq!(record.value(), read.value());
    if let Some((value, form)) = record.value() {
        // No value or note may make this panic.
        type Nested = Vec<BTreeMap<String, Option<Option<Vec<f32>>>>>;
        drop(ValueCodec::<Nested>::message_pack().decode(value, form));
    }

    let refusal = |key, bytes: &[u8]| Record::decode(key, bytes.to_vec()).unwrap_err().kind();
    let cut = xxh3_64(bytes) as usize % encoded.len();
    assert_eq!(refusal("other", &encoded), ErrorKind::Damaged);
    assert_eq!(refusal("key", &encoded[..cut]), ErrorKind::Damaged);
    assert_eq!(refusal("key", &flip_a_bit(&encoded, bytes)), ErrorKind::Damaged);
    Verdict::Accepted
}

/// A value and its notes are read without a panic as several types, and round-trip as one.
///
/// The input is the length of the notes, the notes, and the value.
pub fn value(bytes: &[u8]) -> Verdict {
    type Rows = Vec<BTreeMap<String, Option<Option<(u128, Vec<u8>, f32)>>>>;
    let split = bytes.split_first().and_then(|(len, rest)| rest.split_at_checked((*len).into()));
    let Some((notes, value)) = split else { return Verdict::Rejected };
    // No build has this type's hash, so the shape is checked too.
    let form = Form::Typed { type_id: 0, notes: notes.to_vec() };
    drop(ValueCodec::<Rows>::message_pack().decode(value, &form));
    drop(ValueCodec::<Result<std::net::IpAddr, char>>::message_pack().decode(value, &form));
    let codec = ValueCodec::<BTreeMap<String, Vec<Option<Option<i64>>>>>::message_pack();
    let Ok(Some(decoded)) = codec.decode(value, &form) else { return Verdict::Rejected };
    let (encoded, form) = codec.encode(&decoded).unwrap();
    assert_eq!(codec.decode(&encoded, &form).unwrap(), Some(decoded));
    Verdict::Accepted
}

/// Whatever a table of recent keys holds, a key's fate can be noted, and then reads back.
pub fn recent_keys(bytes: &[u8]) -> Verdict {
    let words = mapped(bytes, 64);
    let (recent, key, present) = (RecentKeys(&words), NameHash::of(bytes), (7, Timestamp(1000)));
    let is_known = recent.recall(key, present) != MissReason::Unknown;
    recent.estimate(key, present);
    recent.note(key, Fate::Stored { fresh_until: Timestamp::NEVER, epoch: 7 }, present.1);
    assert_eq!(recent.estimate(key, present), MissReason::Evicted);
    recent.note(key, Fate::Invalidated, present.1);
    assert_eq!(recent.recall(key, present), MissReason::Invalidated);
    if is_known { Verdict::Accepted } else { Verdict::Rejected }
}

/// A message's link and a blob's name round-trip.
pub fn names(bytes: &[u8]) -> Verdict {
    let text = String::from_utf8_lossy(bytes);
    let (link, blob) = (Link::from_trailer(&text, ""), BlobId::parse(&text));
    assert_eq!(link.and_then(|link| Link::from_trailer(&link.trailer("log "), "log ")), link);
    assert_eq!(blob.and_then(|blob| BlobId::parse(&blob.to_string())), blob);
    if link.is_some() || blob.is_some() { Verdict::Accepted } else { Verdict::Rejected }
}

/// A marker round-trips, and only a newer version is an error.
pub fn marker(bytes: &[u8]) -> Verdict {
    match Marker::decode(bytes) {
        Ok(Some(marker)) => {
            let encoded = marker.encode();
            assert!(bytes.starts_with(&encoded));
            assert_eq!(Marker::decode(&encoded).unwrap(), Some(marker));
            Verdict::Accepted
        }
        Ok(None) => Verdict::Rejected,
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::UnsupportedFormat);
            Verdict::Rejected
        }
    }
}

/// The fuzzer's `input` picks the bit, so that a failure can be replayed.
fn flip_a_bit(bytes: &[u8], input: &[u8]) -> Vec<u8> {
    let bit = xxh3_64(input) as usize % (bytes.len() * 8);
    let mut flipped = bytes.to_vec();
    flipped[bit / 8] ^= 1 << (bit % 8);
    flipped
}

/// Settings under which a property test tries the same cases on every run.
#[cfg(test)]
pub(crate) fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    /// A seed's name starts with the verdict that it must get.
    fn replay(target: &str, check: fn(&[u8]) -> Verdict) {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds").join(target);
        let mut verdicts = Vec::new();
        for seed in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            let (name, bytes) = (seed.file_name(), fs::read(seed.path()).unwrap());
            let verdict = check(&bytes);
            let prefix = format!("{verdict:?}-").to_lowercase();
            assert!(name.to_string_lossy().starts_with(&prefix), "{name:?} was {verdict:?}");
            verdicts.push(verdict);
            for cut in 0..bytes.len().min(256) {
                check(&bytes[..cut]);
            }
        }
        assert!(verdicts.contains(&Verdict::Accepted) && verdicts.contains(&Verdict::Rejected));
    }

    #[test]
    fn every_seed_passes_its_check() {
        replay("cache_record", cache_record);
        replay("change_log", change_log);
        replay("envelope", envelope);
        replay("file_entry", file_entry);
        replay("marker", marker);
        replay("message", message);
        replay("message_log", message_log);
        replay("names", names);
        replay("recent_keys", recent_keys);
        replay("resp", resp);
        replay("shard", shard);
        replay("value", value);
        replay("write_log", write_log);
    }
}
