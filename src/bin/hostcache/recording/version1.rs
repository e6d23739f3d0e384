//! The recordings of release 0.2, which are MessagePack.

use std::time::{Duration, UNIX_EPOCH};

use rmpv::Value;

use super::format::{Ending, HEADER, encode_output};
use crate::stream::Stream;

/// The same recording in the present format, if `bytes` are one.
pub fn upgrade(mut bytes: &[u8]) -> Option<Vec<u8>> {
    let value = rmpv::decode::read_value_with_max_depth(&mut bytes, 8).ok()?;
    let ([version, exit_code, ended_at], pieces) = value.as_array()?.split_first_chunk()?;
    version.as_u64().filter(|version| *version == 1)?;
    let mut upgraded = HEADER.to_vec();
    for piece in pieces.chunks(2) {
        let [stream, Value::Binary(output)] = piece else { return None };
        upgraded
            .extend(encode_output(Stream::numbered(stream.as_u64()?.try_into().ok()?)?, output));
    }
    let ending = Ending {
        exit_code: exit_code.as_i64()?.try_into().ok()?,
        ended_at: UNIX_EPOCH.checked_add(Duration::from_millis(ended_at.as_u64()?))?,
    };
    upgraded.extend(ending.encode());
    Some(upgraded)
}
