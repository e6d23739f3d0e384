//! The Lua scripts. Each is a fixed text: keys and values reach it only as arguments.

/// Ruvio calls its global `ruvio`. Redis refuses to read an unknown one, so its own comes first.
macro_rules! script {
    ($($part:expr),+ $(,)?) => {
        concat!("local call = (redis or ruvio).call\n", $($part, "\n"),+)
    };
}

/// Wakes the waiters on the stream `$stream`. With none, the stream does not exist.
macro_rules! wake {
    ($stream:literal) => {
        concat!("call('XADD', ", $stream, ", 'NOMKSTREAM', 'MAXLEN', '1', '*', 'e', '1')")
    };
}

/// Defines `put()`, which sets KEYS[1] to ARGV[1], expiring by the option ARGV[2] ARGV[3], if it
/// holds what ARGV[4] says: `any`thing, `none`, or a `record` whose payload starts with ARGV[5].
macro_rules! put {
    () => {
        "local function put(may_be_absent)
  if ARGV[4] ~= 'any' then
    local old = call('GET', KEYS[1])
    if old then
      local payload = string.match(old, '^RDC1\\n%d+\\n%d+\\n()')
      if ARGV[4] == 'none' or not payload or string.sub(old, payload, payload + 31) ~= ARGV[5] then return 0 end
    elseif ARGV[4] == 'record' and not may_be_absent then return 0 end
  end
  if ARGV[2] == '' then call('SET', KEYS[1], ARGV[1]) else call('SET', KEYS[1], ARGV[1], ARGV[2], ARGV[3]) end
  return 1
end"
    };
}

/// Keys: entry. Arguments: the bytes that were read; the new deadline, or 0 to delete.
pub(super) const SLIDE: &str = script!(
    "if call('GET', KEYS[1]) ~= ARGV[1] then return 0 end",
    "if ARGV[2] == '0' then return call('DEL', KEYS[1]) end",
    "return call('PEXPIREAT', KEYS[1], ARGV[2])",
);

/// Keys: record. Arguments: those of `put`.
pub(super) const SWAP: &str = script!(put!(), "return put(false)");

/// Keys: lease, stream. Arguments: token, lifetime.
///
/// Returns 1, or the holder's token, its time left and the stream's newest id. The id is taken in
/// the same step, so that a wake-up which comes before the waiter blocks is not lost.
pub(super) const CLAIM: &str = script!(
    "local holder = call('GET', KEYS[1])",
    "if not holder then call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2]) return 1 end",
    "local left = call('PTTL', KEYS[1])",
    "local newest = call('XREVRANGE', KEYS[2], '+', '-', 'COUNT', '1')[1]",
    "local id = newest and newest[1] or call('XADD', KEYS[2], '*', 'e', '1')",
    "if call('PTTL', KEYS[2]) < left + 5000 then call('PEXPIRE', KEYS[2], string.format('%d', left + 5000)) end",
    "return {holder, left, id}",
);

/// Keys: entry, lease, stream. Arguments: those of `put`, then the token.
pub(super) const COMMIT: &str = script!(
    put!(),
    "if call('GET', KEYS[2]) ~= ARGV[6] then return 0 end",
    "local stored = put(true)",
    "call('DEL', KEYS[2])",
    wake!("KEYS[3]"),
    "return stored",
);

/// Keys: lease, stream. Arguments: token.
pub(super) const RELEASE: &str = script!(
    "if call('GET', KEYS[1]) ~= ARGV[1] then return 0 end",
    "call('DEL', KEYS[1])",
    wake!("KEYS[2]"),
    "return 1",
);

/// Keys: lease, stream. Hands a wake-up on, unless somebody has taken over.
pub(super) const PASS_ON: &str =
    script!("if call('GET', KEYS[1]) then return 0 end", wake!("KEYS[2]"), "return 1");

/// Keys: lease. Arguments: token, lifetime.
pub(super) const PROLONG: &str = script!(
    "if call('GET', KEYS[1]) ~= ARGV[1] then return 0 end",
    "return call('PEXPIRE', KEYS[1], ARGV[2])",
);

/// Keys: lock. Arguments: token.
pub(super) const UNLOCK: &str =
    script!("if call('GET', KEYS[1]) ~= ARGV[1] then return 0 end", "return call('DEL', KEYS[1])");
