//! `why`, and the members that `doctor` lists.

use hostcache::{Lookup, Options, TestClock};
use serde_json::{Value, json};

use crate::Program;
use crate::support::seconds;
use crate::support::setups::{Kind, NAME, Setup, Stage};

everywhere!(each_state_of_a_key_is_told_apart, a_load_is_shown_with_its_process);

fn each_state_of_a_key_is_told_apart(setup: &Setup) {
    let (program, cache) = (Program::of(setup), setup.open());
    let check = |key: &str, state: &str, words: &str| {
        assert_eq!(program.json(&["why", NAME, key])["state"], state, "{key}");
        let text = program.text(&["why", NAME, key]);
        assert!(text.contains(words) && !text.contains('\x1b'), "{text}");
    };
    let lenient = cache.with(Options::new().stale_if_error(seconds(600)).tag("hot\x1b"));
    lenient.set("tea", "green".into()).unwrap();
    check("tea", "fresh", "tea is fresh, until");
    check("\x1b[2J", "missing", "has no entry");
    cache.expire("tea").unwrap();
    check("tea", "expired", "may be served stale until");
    assert_eq!(lenient.get_or_load("tea", || Err(())).unwrap(), "green");
    check("tea", "stale", "served stale because its loader fails");
    cache.remove_by_tag("hot\x1b").unwrap();
    check("tea", "tag_removed", "removal of its tag");

    let sharing = cache.with(Options::new().share_failures(seconds(600)));
    sharing.get_or_load("milk", || Err(())).unwrap_err();
    check("milk", "failing", "share that failure until");

    let clock = TestClock::new();
    clock.set(clock.now() - seconds(400));
    setup.builder_at(&clock).build().unwrap().set("old", String::new()).unwrap();
    check("old", "expired", "old expired at");
    cache.clear().unwrap();
    check("old", if setup.kind == Kind::Directory { "missing" } else { "cleared" }, "clear");
}

fn a_load_is_shown_with_its_process(setup: &Setup) {
    let (program, cache) = (Program::of(setup), setup.open());
    let guard = cache.begin_load("tea").unwrap();
    assert!(matches!(guard, Lookup::Miss(_)));
    let load = &program.json(&["why", NAME, "tea"])["load"];
    assert_eq!(load["process"], json!(std::process::id()));
    assert!(load["since"].is_string() && load["host"].is_string(), "{load}");
    assert!(program.text(&["why", NAME, "tea"]).contains("A load is under way in process"));
    drop(guard);
    assert_eq!(program.json(&["why", NAME, "tea"])["load"], Value::Null);
}

#[test]
#[cfg(unix)]
#[ignore = "needs a server"]
fn doctor_shows_which_member_of_a_strict_cache_is_behind() {
    use crate::support::setups::Stage;
    use crate::support::{Child, eventually};

    fn open(setup: &Setup) -> hostcache::Cache<String> {
        setup.builder().strict(seconds(60)).build().unwrap()
    }
    let stage = Stage::new(Kind::Server);
    let member = Child::spawn(&[&stage.to_string()], |parent| {
        let cache = open(&parent.argument(0).parse().unwrap());
        parent.say(cache.get("key").unwrap().is_none());
        parent.hear();
    });
    member.expect("true");
    let program = Program::of(&stage);
    let behind = || {
        let member = &program.json(&["doctor"])["strict_caches"][0]["members"][0];
        json!([member["process"], member["writes_behind"]])
    };
    assert_eq!(behind(), json!([member.id(), 0]));

    member.stop();
    let mut writer = program.command(&["remove", NAME, "key"]).spawn().unwrap();
    eventually("the member is behind", || behind() == json!([member.id(), 1]));
    assert!(program.text(&["doctor", NAME]).contains("behind by 1 "));
    member.resume();
    eventually("it has caught up", || behind() == json!([member.id(), 0]));
    writer.kill().unwrap();
    writer.wait().unwrap();
}

#[test]
fn a_missing_key_has_its_reason() {
    let stage = Stage::new(Kind::Directory);
    let cache = stage.builder::<String>().max_disk_bytes(128 << 10).build().unwrap();
    let large = |key: &str| cache.set(key, "x".repeat(40_000)).unwrap();
    ["evicted", "a", "b", "c", "d", "e", "invalidated"].into_iter().for_each(large);
    cache.remove("invalidated").unwrap();
    cache.get_or_load("not_stored", || Err(())).unwrap_err();
    let program = Program::of(&stage);
    for reason in ["new", "evicted", "invalidated", "not_stored"] {
        assert_eq!(program.json(&["why", NAME, reason])["reason"], reason);
    }
    assert!(program.text(&["why", NAME, "evicted"]).contains("was evicted to make room"));

    program.json(&["set", NAME, r#""tagged""#, "1", "--tag", "red"]);
    assert!(program.text(&["why", NAME, "tagged"]).contains(r#"type '"tagged"'"#));
    cache.remove_by_tag("red").unwrap();
    program.json(&["gc"]);
    assert_eq!(program.json(&["why", NAME, r#""tagged""#])["reason"], "invalidated");
}
