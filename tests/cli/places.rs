//! Finding the directory and the server, and reporting on them.

use std::path::Path;

use hostcache::{Cache, Directory, RespBackplane};
use serde_json::json;

use crate::Program;
use crate::support::server::{Server, documented_acl};
use crate::support::setups::{Kind, NAME, Stage};
use crate::support::{Sandbox, eventually, files_below};

#[test]
fn a_mistyped_path_is_an_error_and_is_not_created() {
    let sandbox = Sandbox::new();
    let (empty, file) = (sandbox.path("empty"), sandbox.path("file"));
    std::fs::create_dir(&empty).unwrap();
    std::fs::write(&file, "").unwrap();
    for path in [Path::new(&sandbox.root), &empty, &file] {
        Program::at(&["--dir", path.to_str().unwrap()]).fails(
            &["remove", NAME, "key"],
            3,
            "no hostcache directory",
        );
    }
    assert_eq!(files_below(sandbox.path("")), [file]);
    assert!(!Path::new(&sandbox.root).exists());
    let name = format!("absent-{}", std::process::id());
    Program::at(&["--machine", &name]).fails(&["ls"], 3, &name);
    assert!(!Directory::machine_path(&name).unwrap().exists());
}

#[test]
fn a_wrong_command_line_names_its_fault() {
    Program::at(&[]).fails(&["doctor"], 2, "--dir");
    Program::at(&["--dir", "a", "--user", "b"]).fails(&["ls"], 2, "only one of");
    Program::at(&["--dir", "redis://localhost"]).fails(&["ls"], 2, "--server");
    Program::at(&["--dir", "~/cache"]).fails(&["ls"], 2, "only a shell expands");
    let run = Program::at(&["--server", "redis://:hunter2@localhost:port"]).run(&["ls"]);
    assert!(
        run.code == 2 && run.stderr.contains("port") && !run.stderr.contains("hunter2"),
        "{run:?}"
    );
}

#[test]
fn a_cache_whose_store_was_not_given_is_not_invalidated_by_halves() {
    let stage = Stage::new(Kind::OwnStore);
    stage.open().set("key", "value".into()).unwrap();
    Program::of(&stage).fails(&["remove", NAME, "key"], 2, "a custom store");
    let stats = Program::of(&stage).json(&["stats"]);
    assert_eq!([&stats[0]["entries"], &stats[0]["hits"]], [&json!(null), &json!(0)]);
}

#[test]
fn a_cache_with_no_store_can_be_invalidated_but_not_listed() {
    for kind in [Kind::MemoryWithDirectory, Kind::MemoryWithEveryone] {
        let stage = Stage::new(kind);
        let (cache, program) = (stage.open(), Program::of(&stage));
        cache.set("key", "value".into()).unwrap();
        program.fails(&["ls", NAME], 2, "memory");
        program.text(&["remove", NAME, "key"]);
        stage.expect_visible("the removal", || cache.get("key").unwrap().is_none());
    }
}

#[test]
#[cfg(target_os = "linux")]
fn doctor_reports_a_directory_of_each_access() {
    use hostcache::Access;
    let gid = rustix::process::getegid().as_raw();
    for (access, name) in [
        (Access::Owner, "owner".into()),
        (Access::Group(gid.to_string()), format!("group {gid}")),
        (Access::Everyone, "everyone".into()),
    ] {
        let sandbox = Sandbox::new();
        let directory = Directory::open(&sandbox.root, access).unwrap();
        let report =
            Program::at(&["--dir", &format!("{}/../root/", sandbox.root)]).json(&["doctor"]);
        assert_eq!((&report["path"], &report["access"]), (&json!(directory.path()), &json!(name)));
        assert_eq!(report["filesystem"], directory.filesystem().unwrap().name());
        assert_eq!(
            report["max_user_watches"].as_u64().unwrap().to_string(),
            std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").unwrap().trim()
        );
    }
}

#[test]
#[ignore = "needs a server"]
fn doctor_reports_what_a_server_allows_and_fails_once_it_is_gone() {
    let mut server = Server::start_with(&["--rename-command", "EVAL", "HIDDEN"]);
    let program = Program::at(&["--server", &server.url()]);
    let report = program.json(&["doctor"]);
    assert_eq!(report["mode"], "standalone");
    assert_eq!([&report["scripts"], &report["fillget"]], [false, false]);
    assert!(report["warnings"][0].as_str().unwrap().contains("EVAL"), "{report}");
    server.kill();
    program.fails(&["doctor"], 4, "cannot connect");
}

#[test]
#[ignore = "needs a server"]
fn a_clusters_entries_are_listed_and_freed_on_every_node() {
    let cluster = crate::support::cluster::Cluster::start();
    let url = cluster.nodes[0].url();
    let cache = Cache::<u8>::builder(NAME)
        .server(&hostcache::Client::connect(&url).unwrap())
        .build()
        .unwrap();
    let program = Program::at(&["--server", &url]);
    let fill = || cache.set_many((0..50).map(|number| (number.to_string(), number))).unwrap();
    fill();
    assert_eq!(program.json(&["stats"])[0]["entries"], 50);
    cache.clear().unwrap();
    assert_eq!(program.json(&["gc", NAME])[0]["freed_entries"], 50);
    fill();
    program.text(&["drop", NAME]);
    assert_eq!(program.json(&["ls"]), json!([]));
    for node in &cluster.nodes {
        assert_eq!(node.call(&["KEYS", "*:ruvio:*"]), hostcache::Reply::Array(Vec::new()));
    }
}

#[test]
#[ignore = "needs a server"]
fn doctor_warns_of_eviction_policies_that_take_leases_or_the_epoch() {
    let server = Server::start();
    server.call(&documented_acl());
    let program = Program::at(&["--server", &format!("redis://app:secret@{}", server.address())]);
    assert_eq!(program.json(&["doctor"])["warnings"], json!([]));
    for (policy, warns) in
        [("volatile-ttl", true), ("allkeys-random", true), ("allkeys-lru", false)]
    {
        server.call(&["CONFIG", "SET", "maxmemory-policy", policy]);
        assert_eq!(program.text(&["doctor"]).contains(&format!("warning: {policy}")), warns);
    }
}

#[test]
#[ignore = "needs a server"]
fn doctor_warns_of_a_server_that_gives_no_identity() {
    let server = Server::start();
    server.call(&[&documented_acl()[..], &["-info"]].concat());
    let program = Program::at(&["--server", &format!("redis://app:secret@{}", server.address())]);
    assert!(program.text(&["doctor"]).contains("warning: INFO gives this user no identity"));
}

#[test]
#[ignore = "needs a server"]
fn a_cache_on_a_channel_of_its_own_is_told_and_watched_there() {
    use std::io::{BufRead, BufReader};
    let server = Server::start();
    let backplane = RespBackplane::builder(&server.client(), "shop").key_prefix("Shop:").build();
    let builder = Cache::<u8>::builder(NAME).server(&server.client());
    let cache = builder.backplane(backplane.unwrap()).build().unwrap();
    let program =
        Program::at(&["--server", &server.url(), "--channel", "shop", "--key-prefix", "Shop:"]);
    for command in [&["remove", NAME, "key"][..], &["clear", NAME]] {
        cache.set("key", 1).unwrap();
        program.text(command);
        eventually("the copy in memory goes", || cache.get("key").unwrap().is_none());
    }
    let mut watch = program.command(&["watch", NAME]).spawn().unwrap();
    BufReader::new(watch.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    cache.remove_by_tag("red").unwrap();
    let line = BufReader::new(watch.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    watch.kill().unwrap();
    watch.wait().unwrap();
    assert!(line.ends_with("remove-tag  red"), "{line}");
}

#[test]
#[ignore = "needs a server"]
fn a_write_waits_for_members_that_the_server_has_forgotten_if_it_is_told_the_lease() {
    use crate::support::proxy::{Link, Proxy};
    let server = crate::support::server::Server::start();
    let proxy = Proxy::before(&server);
    let member = hostcache::Cache::builder("shop").server(&proxy.client());
    let member = member.strict(crate::support::seconds(1)).build().unwrap();
    member.set("key", 1).unwrap();
    crate::support::eventually("a hit", || {
        member.get("key").is_ok() && member.peek("key").is_some()
    });
    proxy.set_link(Link::Severed);
    server.call(&["FLUSHALL"]);
    Program::at(&["--server", &server.url(), "--strict", "1s"]).text(&["remove", "shop", "key"]);
    assert_eq!(member.peek("key"), None);
}

#[test]
fn completions_know_every_command() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Program::at(&[]).text(&["completions", shell]);
        assert!(["remove-tag", "stale-if-error"].iter().all(|it| script.contains(it)), "{shell}");
        assert_eq!(Program::at(&[]).json(&["completions", shell])["shell"], shell);
    }
}

#[test]
fn no_complaint_repeats_a_long_argument_in_full() {
    let (sandbox, long) = (crate::support::Sandbox::new(), "x".repeat(20_000));
    sandbox.directory();
    let (program, option) = (Program::at(&["--dir", &sandbox.root]), format!("--{long}"));
    for arguments in [
        &[&*long][..],
        &["ls", &option],
        &["ls", &long],
        &["set", &long, "key", "1"],
        &["lock", "--timeout", &long, "name", "--", "true"],
        &["lock", "name", "--", &long],
        &["run", "--file", &long, "--", "true"],
    ] {
        let run = program.run(arguments);
        assert!(
            (1..5000).contains(&run.stderr.len()),
            "{:.20}: {}",
            arguments[0],
            run.stderr.len()
        );
    }
}
