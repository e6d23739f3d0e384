//! Tags and `clear`, at a cost that does not depend on the number of entries.
//!
//! Each tag has a marker in the store that holds a random generation, and the epoch is a marker
//! that every entry depends on. A record is valid while its markers hold the generations that it
//! names. Removing a tag deletes its marker, so a marker that is lost or evicted invalidates
//! entries and can never revive one. No clock takes part.
//!
//! A loader may name a tag only as it ends, so removals are also logged:
//!
//! 1. A load notes the log's position, then runs.
//! 2. It takes its tags' generations, then reads the log again, and is discarded if one of its
//!    tags was removed since.
//! 3. A removal appends to the log, then deletes the marker.
//!
//! A load that got the generation from after a removal therefore sees that removal in the log.

use std::collections::HashMap;

use xxhash_rust::xxh3::xxh3_64;

use crate::base::bytes::Reader;
use crate::base::clock::Timestamp;
use crate::base::process::random;
use crate::cache::model::freshness::Freshness;
use crate::parts::backend::{Address, Backend, Found, Put, Replaces};
use crate::{Error, ErrorKind, Expiry, Result};

const VERSION: u8 = 1;

/// A tagged load that more removals than this overtake is discarded, whichever tags they named.
const LOGGED_REMOVALS: usize = 256;

/// Enough for the histories of the largest cluster's primaries, and as many former ones.
const MAX_HASHES: usize = 2048;

/// How often a conditional write is tried while other processes keep getting there first.
pub(crate) const MAX_SWAPS: usize = 32;

pub(crate) fn too_contended() -> Error {
    Error::new(ErrorKind::Timeout, "other processes keep changing the same record")
}

/// Both a marker and the log: a random id, a number, and for the log, hashes of the latest tags.
/// On a server, `failover` gives the epoch's number and hashes a meaning.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Marker {
    pub(super) generation: u64,
    /// In a tag's marker, when it expires. In the log, how many removals there have been.
    pub(super) number: u64,
    pub(super) hashes: Vec<u32>,
}

impl Marker {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = vec![VERSION];
        out.extend([self.generation, self.number].into_iter().flat_map(u64::to_le_bytes));
        out.extend(self.hashes.iter().copied().flat_map(u32::to_le_bytes));
        out
    }

    /// `None` for damaged bytes, which count as a lost marker.
    pub(crate) fn decode(bytes: &[u8]) -> Result<Option<Self>> {
        let mut reader = Reader(bytes);
        match (reader.u8(), reader.u64(), reader.u64()) {
            (Some(VERSION), Some(generation), Some(number)) => {
                let hashes = std::iter::from_fn(|| reader.u32()).take(MAX_HASHES).collect();
                Ok(Some(Self { generation, number, hashes }))
            }
            (Some(version), Some(_), Some(_)) if version > VERSION => {
                Err(Error::newer_format("marker", version))
            }
            _ => Ok(None),
        }
    }

    pub(super) fn read(found: &Found) -> Result<Option<Self>> {
        match found {
            Ok(Some(bytes)) => Self::decode(bytes),
            Err(error) if error.kind() != ErrorKind::Damaged => Err(error.clone()),
            _ => Ok(None),
        }
    }

    /// Whether `tag` may have been removed since the log stood at `earlier`.
    fn has_removed(&self, tag: &str, earlier: &Self) -> bool {
        let since = usize::try_from(self.number.wrapping_sub(earlier.number)).unwrap_or(usize::MAX);
        let latest = self.hashes.get(..since).filter(|_| self.generation == earlier.generation);
        latest.is_none_or(|latest| latest.contains(&tag_hash(tag)))
    }
}

fn tag_hash(tag: &str) -> u32 {
    xxh3_64(tag.as_bytes()) as u32
}

/// The generation in a marker that was just read.
pub(crate) fn generation(found: &Found) -> Result<Option<u64>> {
    Ok(Marker::read(found)?.map(|marker| marker.generation))
}

/// What a marker with this generation starts with.
pub(crate) fn marker_start(generation: u64) -> [u8; 9] {
    let [a, b, c, d, e, f, g, h] = generation.to_le_bytes();
    [VERSION, a, b, c, d, e, f, g, h]
}

/// Where the markers stood before a load began.
pub(crate) struct MarkerSnapshot {
    pub(crate) epoch: u64,
    log: Marker,
}

pub(crate) struct TagGenerations(HashMap<String, Option<u64>>);

impl TagGenerations {
    pub(crate) fn are_those_of(&self, entry: &Freshness) -> bool {
        entry.details().tags.iter().all(|tag| self.0.get(&tag.name) == Some(&Some(tag.generation)))
    }
}

pub(crate) struct Markers<'a>(pub(crate) &'a dyn Backend);

impl Markers<'_> {
    pub(crate) fn epoch(&self) -> Result<u64> {
        Ok(self.ensure(Address::Epoch, self.0.read_one(Address::Epoch), None)?.generation)
    }

    /// Completes a read of the epoch and the log, by creating what was missing.
    pub(crate) fn snapshot(&self, epoch: Found, log: Found) -> Result<MarkerSnapshot> {
        let epoch = self.ensure(Address::Epoch, epoch, None)?.generation;
        Ok(MarkerSnapshot { epoch, log: self.ensure(Address::Removals, log, None)? })
    }

    /// Gives a test of whether a `clear` or a tag's removal has hit an entry since `before`. Call
    /// [`attach`](Self::attach) first.
    pub(crate) fn removals_since(
        &self,
        before: &MarkerSnapshot,
    ) -> Result<impl Fn(&Freshness) -> bool> {
        let mut found = self.0.read(&[Address::Epoch, Address::Removals])?.into_iter();
        let [epoch, log] = [(); 2].map(|()| found.next().unwrap_or(Ok(None)));
        let (is_cleared, log) = (generation(&epoch)? != Some(before.epoch), Marker::read(&log)?);
        let is_removed =
            move |tag: &str| log.as_ref().is_none_or(|it| it.has_removed(tag, &before.log));
        Ok(move |entry: &Freshness| is_cleared || tag_names(entry).any(&is_removed))
    }

    /// Gives each tag its present generation, and makes its marker outlive the entry.
    pub(crate) fn attach(&self, entries: &mut [&mut Freshness], now: Timestamp) -> Result<()> {
        let until = entries.iter().map(|freshness| freshness.kept_until).max().unwrap_or(now);
        let mut generations = HashMap::new();
        for (tag, found) in self.read_tags(entries.iter().map(|freshness| &**freshness))? {
            let marker = self.ensure(Address::Tag(tag), found, Some((now, until)))?;
            generations.insert(tag.to_owned(), marker.generation);
        }
        for freshness in entries.iter_mut().filter(|freshness| !freshness.details().tags.is_empty())
        {
            freshness
                .details_mut()
                .tags
                .iter_mut()
                .for_each(|tag| tag.generation = generations[&tag.name]);
        }
        Ok(())
    }

    /// Makes the markers that `freshness` still depends on outlive it.
    pub(crate) fn prolong(&self, freshness: &Freshness, now: Timestamp) -> Result<()> {
        self.attach(&mut [&mut freshness.clone()], now)
    }

    /// The present generations of the tags that `entries` have.
    pub(crate) fn generations<'l>(
        &self,
        entries: impl IntoIterator<Item = &'l Freshness>,
    ) -> Result<TagGenerations> {
        let tags = self.read_tags(entries.into_iter())?.into_iter();
        let generations = tags.map(|(tag, found)| Ok((tag.to_owned(), generation(&found)?)));
        generations.collect::<Result<_>>().map(TagGenerations)
    }

    /// Whether none of the entry's tags was removed.
    pub(crate) fn are_intact(&self, entry: &Freshness) -> Result<bool> {
        Ok(self.generations([entry])?.are_those_of(entry))
    }

    fn read_tags<'l>(
        &self,
        entries: impl Iterator<Item = &'l Freshness>,
    ) -> Result<Vec<(&'l str, Found)>> {
        let mut tags: Vec<_> = entries.flat_map(tag_names).collect();
        if tags.is_empty() {
            return Ok(Vec::new());
        }
        tags.sort_unstable();
        tags.dedup();
        let addresses: Vec<_> = tags.iter().map(|tag| Address::Tag(tag)).collect();
        Ok(tags.into_iter().zip(self.0.read(&addresses)?).collect())
    }

    pub(crate) fn remove_tag(&self, tag: &str) -> Result<()> {
        if let Err(error) = self.log_removal(tag) {
            // Losing the log discards every tagged load in flight, and needs no free space.
            self.0.delete(Address::Removals).map_err(|_| error)?;
        }
        self.0.delete(Address::Tag(tag))
    }

    fn log_removal(&self, tag: &str) -> Result<()> {
        for _ in 0..MAX_SWAPS {
            let found = self.0.read_one(Address::Removals);
            // Without a log, no load in flight can pass its check.
            let Some(mut log) = Marker::read(&found)? else { return Ok(()) };
            log.number = log.number.wrapping_add(1);
            log.hashes.truncate(LOGGED_REMOVALS - 1);
            log.hashes.insert(0, tag_hash(tag));
            let put = Put {
                blob: None,
                value: &log.encode(),
                expiry: Expiry::never(),
                replaces: Replaces::found(&found),
            };
            if self.0.swap(Address::Removals, &put)? {
                return Ok(());
            }
        }
        Err(too_contended())
    }

    /// The marker is replaced, because it is also how tools find a cache on a server.
    pub(crate) fn clear(&self) -> Result<()> {
        let epoch = Marker { generation: random(), number: 0, hashes: Vec::new() }.encode();
        // Deleting does as well, and needs no free space.
        self.0
            .write(Address::Epoch, &epoch, Expiry::never())
            .or_else(|_| self.0.delete(Address::Epoch))
    }

    /// Creates a missing marker. One with a `span` (now, and until when it is needed) expires,
    /// and is prolonged by twice the need, so that this is rare.
    fn ensure(
        &self,
        address: Address<'_>,
        mut found: Found,
        span: Option<(Timestamp, Timestamp)>,
    ) -> Result<Marker> {
        for _ in 0..MAX_SWAPS {
            let present = Marker::read(&found)?;
            let generation = match present {
                Some(marker) if span.is_none_or(|(_, until)| until.0 <= marker.number) => {
                    return Ok(marker);
                }
                Some(marker) => marker.generation,
                None => random(),
            };
            let (number, expiry) = span.map_or((0, Expiry::never()), |(now, until)| {
                let end = until + (until - now);
                (end.0, Expiry::between(now, end))
            });
            let marker = Marker { generation, number, hashes: Vec::new() };
            if self.0.swap(address, &Put::new(&marker.encode(), expiry, Replaces::found(&found)))? {
                return Ok(marker);
            }
            found = self.0.read_one(address);
        }
        Err(too_contended())
    }
}

fn tag_names(freshness: &Freshness) -> impl Iterator<Item = &str> {
    freshness.details().tags.iter().map(|tag| tag.name.as_str())
}
