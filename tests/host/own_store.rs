//! A store that implements only the required methods keeps the whole contract.

use hostcache::TestClock;

use crate::support::MemoryStore;
use crate::support::contract::{Fixture, Time, store_contract};

fn fixture() -> Fixture {
    let clock = TestClock::new();
    Fixture::new(MemoryStore::with_clock(&clock), Time::Test(clock))
}

store_contract!(fixture());
