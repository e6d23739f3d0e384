//! The message format.

use std::time::{Duration, UNIX_EPOCH};

use hostcache::{Action, ErrorKind, Message, Target};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

/// Output of FusionCache 2.7.1: messages that it wrote, and what its parser made of damaged ones.
const VECTORS: &str = include_str!("../../fixtures/backplane-vectors.jsonl");

const ACTIONS: [Action; 3] = [Action::Set, Action::Remove, Action::Expire];

/// The vectors that have `field`, each with its bytes.
fn vectors_with(field: &str) -> Vec<(Value, Vec<u8>)> {
    let vectors = VECTORS.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let with_bytes = |vector: Value| {
        let bytes = hex::decode(vector["hex"].as_str().unwrap()).unwrap();
        (vector, bytes)
    };
    vectors.filter(|vector| vector.get(field).is_some()).map(with_bytes).collect()
}

#[test]
fn reads_and_rewrites_what_fusioncache_wrote() {
    let vectors = vectors_with("is_valid");
    assert_eq!(vectors.len(), 29);
    for (vector, bytes) in vectors {
        let (note, decoded) = (&vector["note"], Message::decode(&bytes));
        // FusionCache drops the empty key too, but here it is a key like any other.
        if vector["is_valid"] == false && vector["key"] != "" {
            assert!(decoded.is_err(), "{note}");
            continue;
        }
        let message = decoded.unwrap();
        assert_eq!(vector["source_id"], message.source_id(), "{note}");
        assert_eq!(vector["key"], message.key(), "{note}");
        assert_eq!(ACTIONS[vector["action"].as_u64().unwrap() as usize - 1], message.action());
        let year_one = UNIX_EPOCH.checked_sub(Duration::from_secs(62_135_596_800));
        if let Some(year_one) = year_one {
            let ticks = message.timestamp().duration_since(year_one).unwrap().as_nanos() / 100;
            assert_eq!(vector["timestamp"], ticks as u64, "{note}");
        }
        assert_eq!(message.encode(), bytes, "{note}");
    }
}

#[test]
fn treats_damage_as_fusioncache_does_but_refuses_unknown_actions() {
    let vectors = vectors_with("real_parser");
    assert_eq!(vectors.len(), 10);
    for (vector, bytes) in vectors {
        let (note, verdict) = (&vector["note"], vector["real_parser"].as_str().unwrap());
        let decoded = Message::decode(&bytes);
        if note == "version 1" {
            assert_eq!(decoded.unwrap_err().kind(), ErrorKind::UnsupportedFormat);
        } else if verdict.starts_with("throws") || note == "action 9" {
            assert_eq!(decoded.unwrap_err().kind(), ErrorKind::Damaged, "{note}");
        } else {
            let key = format!("key_utf8={}", hex::encode(decoded.unwrap().key()));
            assert!(verdict.split(' ').any(|field| field == key), "{note}: {key}");
        }
    }
}

#[test]
fn the_clear_markers_target_everything() {
    for key in ["__fc:t:*", "__fc:t:!"] {
        assert_eq!(Message::new("s", Action::Set, key).unwrap().target(), Target::All);
    }
    assert_eq!(Message::new("s", Action::Set, "__fc:t:\\*").unwrap().target(), Target::Tag("*"));
}

fn messages() -> impl Strategy<Value = Message> {
    ("(?s).{1,20}", prop::sample::select(&ACTIONS[..]), "(?s).{0,60}")
        .prop_map(|(source, action, key)| Message::new(&source, action, &key).unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_message_survives_a_round_trip(message in messages()) {
        prop_assert_eq!(Message::decode(&message.encode()).unwrap(), message);
    }

    #[test]
    fn every_truncation_fails(message in messages()) {
        let bytes = message.encode();
        for length in 0..bytes.len() {
            prop_assert_eq!(Message::decode(&bytes[..length]).unwrap_err().kind(), ErrorKind::Damaged);
        }
    }

    #[test]
    fn damaged_bytes_give_an_error_or_a_sound_message(
        message in messages(),
        changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6),
        noise in prop::collection::vec(any::<u8>(), 0..64),
    ) {
        let mut bytes = message.encode();
        for (index, byte) in changes {
            *index.get_mut(&mut bytes) = byte;
        }
        for message in [bytes, noise].iter().filter_map(|bytes| Message::decode(bytes).ok()) {
            let again = Message::decode(&message.encode()).unwrap();
            prop_assert_eq!((again.timestamp(), again.target()), (message.timestamp(), message.target()));
        }
    }

    #[test]
    fn only_a_set_of_a_marker_targets_a_tag(name in "[a-zé:]{0,20}") {
        let marker = format!("__fc:t:{name}");
        for action in ACTIONS {
            let [plain, marked] = [&name, &marker].map(|key| Message::new("s", action, key).unwrap());
            prop_assert_eq!(plain.target(), Target::Key(&name));
            let target = if action == Action::Set { Target::Tag(&name) } else { Target::Key(&marker) };
            prop_assert_eq!(marked.target(), target);
        }
    }
}
