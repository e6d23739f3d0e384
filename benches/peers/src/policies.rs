//! The eviction policies that others are judged by. Each gives the number of hits in a trace, whose
//! keys are small numbers.

use std::collections::{BTreeSet, BinaryHeap, VecDeque};

fn for_each_key<T: Clone>(trace: &[usize], value: T) -> Vec<T> {
    vec![value; trace.iter().max().map_or(0, |key| key + 1)]
}

pub fn lru(trace: &[usize], capacity: usize) -> usize {
    let (mut last_reads, mut held, mut hits) = (for_each_key(trace, 0), BTreeSet::new(), 0);
    for (turn, key) in trace.iter().copied().enumerate() {
        hits += usize::from(held.remove(&(last_reads[key], key)));
        last_reads[key] = turn;
        held.insert((turn, key));
        if held.len() > capacity {
            held.pop_first();
        }
    }
    hits
}

/// With a small queue of 10 %, from which one read promotes a key, and a ghost for each main key.
pub fn s3_fifo(trace: &[usize], capacity: usize) -> usize {
    let (mut uses, mut ghost_since) = (for_each_key(trace, None), for_each_key(trace, 0));
    let (mut small, mut main, mut ghosts) = (VecDeque::new(), VecDeque::new(), BTreeSet::new());
    let mut hits = 0;
    for (turn, key) in trace.iter().copied().enumerate() {
        if let Some(count) = uses[key] {
            (uses[key], hits) = (Some(3.min(count + 1)), hits + 1);
            continue;
        }
        let was_ghost = ghosts.remove(&(ghost_since[key], key));
        while small.len() + main.len() >= capacity {
            let is_small = small.len() >= (capacity / 10).max(1) || main.is_empty();
            let oldest: usize =
                (if is_small { &mut small } else { &mut main }).pop_front().unwrap();
            uses[oldest] = match uses[oldest] {
                Some(count @ 1..) => Some(if is_small { 0 } else { count - 1 }),
                _ => None,
            };
            if uses[oldest].is_some() {
                main.push_back(oldest);
            } else if is_small {
                ghost_since[oldest] = turn;
                ghosts.insert((turn, oldest));
                if ghosts.len() > capacity * 9 / 10 {
                    ghosts.pop_first();
                }
            }
        }
        uses[key] = Some(0);
        (if was_ghost { &mut main } else { &mut small }).push_back(key);
    }
    hits
}

/// The optimum, which evicts the key that is next read furthest ahead.
pub fn belady(trace: &[usize], capacity: usize) -> usize {
    let (mut upcoming, mut next_reads) = (for_each_key(trace, usize::MAX), vec![0; trace.len()]);
    for (turn, key) in trace.iter().enumerate().rev() {
        next_reads[turn] = std::mem::replace(&mut upcoming[*key], turn);
    }
    // A key's earlier items name turns that have passed, so they never reach the top.
    let (mut is_held, mut queue) =
        (for_each_key(trace, false), BinaryHeap::<(usize, usize)>::new());
    let (mut len, mut hits) = (0, 0);
    for (key, next_read) in trace.iter().copied().zip(next_reads) {
        if std::mem::replace(&mut is_held[key], true) {
            hits += 1;
        } else if len == capacity {
            is_held[queue.pop().unwrap().1] = false;
        } else {
            len += 1;
        }
        queue.push((next_read, key));
    }
    hits
}
