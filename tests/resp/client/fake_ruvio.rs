//! A Ruvio with `FILLGET` and `FILLSET`. Its keys and markers age only when a test says so.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant, SystemTime};

use super::mock::{Mock, NIL, OK, bulk};
use crate::support::eventually;

pub fn unix_millis() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

#[derive(Default)]
struct State {
    now: u64,
    /// Each value, and when it expires.
    values: HashMap<String, (String, Option<u64>)>,
    /// Each token, and when it lapses.
    markers: HashMap<String, (u64, u64)>,
    stale_from: HashMap<String, u64>,
    last_token: u64,
    waiters: usize,
    refused: Option<(&'static str, &'static str)>,
}

#[derive(Default)]
struct Engine {
    state: Mutex<State>,
    changed: Condvar,
}

pub struct FakeRuvio {
    pub wire: Mock,
    engine: Arc<Engine>,
}

impl FakeRuvio {
    pub fn start() -> Self {
        let engine = Arc::new(Engine::default());
        engine.state.lock().unwrap().now = unix_millis();
        let served = engine.clone();
        let wire = Mock::start(move |request| {
            served.run(&request.words()).unwrap_or_else(|error| format!("-{error}\r\n"))
        });
        Self { wire, engine }
    }

    pub fn advance(&self, time: Duration) {
        self.engine.state.lock().unwrap().now += time.as_millis() as u64;
        self.engine.changed.notify_all();
    }

    /// Answers every command that holds `word` with `error`.
    pub fn refuse(&self, word: &'static str, error: &'static str) {
        self.engine.state.lock().unwrap().refused = Some((word, error));
    }

    pub fn keys(&self) -> Vec<String> {
        let mut state = self.engine.state.lock().unwrap();
        state.expire();
        state.values.keys().cloned().collect()
    }

    #[track_caller]
    pub fn await_waiters(&self, count: usize) {
        eventually("the callers wait", || self.engine.state.lock().unwrap().waiters == count);
    }
}

fn positive(what: &str, text: &str) -> Result<u64, String> {
    let number = text.parse::<i64>().ok().filter(|number| *number > 0);
    number.map(i64::unsigned_abs).ok_or(format!("ERR {what} must be a positive integer"))
}

/// The number after `keyword`, if `words` has the pair.
fn option(command: &str, keyword: &str, what: &str, words: &[&str]) -> Result<Option<u64>, String> {
    match words {
        [] => Ok(None),
        [word, number] if word.eq_ignore_ascii_case(keyword) => positive(what, number).map(Some),
        _ => Err(format!("ERR {command} expects a key, ...")),
    }
}

fn flag(is_set: bool) -> String {
    format!(":{}\r\n", u8::from(is_set))
}

impl Engine {
    fn run(&self, words: &[&str]) -> Result<String, String> {
        let mut state = self.state.lock().unwrap();
        if let Some((_, error)) = state.refused.filter(|(word, _)| words.contains(word)) {
            return Err(error.into());
        }
        let ["FILLGET", key, fill, rest @ ..] = words else {
            self.changed.notify_all();
            return state.run(words);
        };
        let fill = positive("FILLGET fill time", fill)?;
        let wait = option("FILLGET", "WAIT", "FILLGET wait time", rest)?.unwrap_or(0);
        let start = Instant::now();
        loop {
            if let Some(answer) = state.fill_get(key, fill) {
                return Ok(answer);
            }
            let Some(left) = Duration::from_millis(wait).checked_sub(start.elapsed()) else {
                return Ok(format!("*2\r\n{}{NIL}", bulk("BUSY")));
            };
            state.waiters += 1;
            state = self.changed.wait_timeout(state, left).unwrap().0;
            state.waiters -= 1;
        }
    }
}

impl State {
    fn expire(&mut self) {
        self.values.retain(|_, (_, end)| end.is_none_or(|end| end > self.now));
        self.markers.retain(|_, (_, end)| *end > self.now);
    }

    /// `None` while another caller builds.
    fn fill_get(&mut self, key: &str, fill: u64) -> Option<String> {
        self.expire();
        let value = self.values.get(key).map(|(value, _)| bulk(value));
        if let Some(value) = &value
            && self.stale_from.get(key).is_none_or(|from| *from > self.now)
        {
            return Some(format!("*2\r\n{}{value}", bulk("HIT")));
        }
        let token = (!self.markers.contains_key(key)).then(|| {
            self.last_token += 1;
            self.markers.insert(key.into(), (self.last_token, self.now + fill));
            bulk(&self.last_token.to_string())
        });
        Some(match value {
            Some(value) => {
                format!("*3\r\n{}{value}{}", bulk("STALE"), token.as_deref().unwrap_or(NIL))
            }
            None => format!("*2\r\n{}{}", bulk("FILL"), token?),
        })
    }

    fn put(&mut self, key: &str, value: &str, end: Option<u64>) -> String {
        self.values.insert(key.into(), (value.into(), end));
        OK.into()
    }

    fn run(&mut self, words: &[&str]) -> Result<String, String> {
        self.expire();
        Ok(match *words {
            ["FILLSET", key, value, ttl, token, ref rest @ ..] => {
                let fresh_until = self.now + positive("FILLSET ttl", ttl)?;
                let token = positive("FILLSET token", token)?;
                let stale = option("FILLSET", "SWR", "FILLSET SWR", rest)?;
                let is_held = self.markers.get(key).is_some_and(|(held, _)| *held == token);
                if is_held {
                    self.markers.remove(key);
                    self.stale_from.remove(key);
                    self.stale_from.extend(stale.map(|_| (key.into(), fresh_until)));
                    self.put(key, value, Some(fresh_until + stale.unwrap_or(0)));
                }
                flag(is_held)
            }
            [name @ ("FILLGET" | "FILLSET"), ..] => {
                return Err(format!("ERR {name} expects a key, ..."));
            }
            ["GET", key] => self.values.get(key).map_or(NIL.into(), |(value, _)| bulk(value)),
            ["SET", key, value] => self.put(key, value, None),
            ["SET", key, value, "PX", ttl] => {
                self.put(key, value, Some(self.now + positive("PX", ttl)?))
            }
            ["SET", key, value, "PXAT", end] => self.put(key, value, Some(positive("PXAT", end)?)),
            ["DEL", ref keys @ ..] => {
                format!(":{}\r\n", keys.iter().filter_map(|key| self.values.remove(*key)).count())
            }
            ["PERSIST", key] => {
                flag(self.values.get_mut(key).and_then(|(_, end)| end.take()).is_some())
            }
            ["PTTL", key] => match self.values.get(key) {
                None => ":-2\r\n".into(),
                Some((_, None)) => ":-1\r\n".into(),
                Some((_, Some(end))) => format!(":{}\r\n", end - self.now),
            },
            // The script that slides or deletes an entry if it is unchanged.
            ["EVAL", script, "1", key, read, end] if script.contains("PEXPIREAT") => {
                let entry = self.values.get_mut(key).filter(|(value, _)| value == read);
                flag(entry.map(|entry| entry.1 = Some(end.parse().unwrap())).is_some())
            }
            ["CLUSTER", ..] => return Err("ERR cluster mode is disabled".into()),
            _ => return Err("ERR unknown command".into()),
        })
    }
}
