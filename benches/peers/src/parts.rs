//! The server store, the locker, the mailbox and start-up, against a Redis server on loopback.

use std::cell::RefCell;
use std::process::Command;
use std::time::Duration;

use hostcache::*;
use redis::Commands;

use crate::support::*;

pub fn connect(url: &str) -> redis::Connection {
    redis::Client::open(url).unwrap().get_connection().unwrap()
}

pub fn stores() {
    const COUNT: usize = 1000;
    let (server, keys, value) = (Server::start(), keys(COUNT), [7; 1024]);
    let resp = RespStore::builder(&Client::connect(&server.url).unwrap()).build().unwrap();
    let redis = RefCell::new(connect(&server.url));
    let set = |store: &dyn Store| {
        micros_each(COUNT, |index| store.set(&keys[index], &value, Expiry::after(HOUR)).unwrap())
    };
    let get =
        |store: &dyn Store| micros_each(COUNT, |index| store.get(&keys[index]).unwrap().unwrap());
    race(
        "Overwrite 1 KiB",
        "us",
        31,
        &mut [
            ("redis crate", &mut || {
                micros_each(COUNT, |index| {
                    redis.borrow_mut().set_ex::<_, _, ()>(&keys[index], &value[..], 3600).unwrap()
                })
            }),
            ("RespStore", &mut || set(&resp)),
        ],
    );
    race(
        "Get 1 KiB",
        "us",
        31,
        &mut [
            ("redis crate", &mut || {
                micros_each(COUNT, |index| {
                    redis.borrow_mut().get::<_, Option<Vec<u8>>>(&keys[index]).unwrap().unwrap()
                })
            }),
            ("RespStore", &mut || get(&resp)),
        ],
    );
}

pub fn locks() {
    let (scratch, server) = (Scratch::new(), Server::start());
    let (locker, mut redis) =
        (FileLocker::new(&scratch.directory, "bench").unwrap(), connect(&server.url));
    let mut in_redis = |_| {
        redis::cmd("SET").arg(&["lock", "token", "NX", "PX", "30000"]).exec(&mut redis).unwrap();
        redis.del::<_, ()>("lock").unwrap();
    };
    let keys = keys(1000);
    race(
        "Lock and release, uncontended",
        "us",
        21,
        &mut [
            ("FileLocker, one name", &mut || {
                micros_each(1000, |_| locker.acquire("lock", Duration::ZERO).unwrap().unwrap())
            }),
            ("FileLocker, a new name each time", &mut || {
                micros_each(1000, |index| {
                    locker.acquire(&keys[index], Duration::ZERO).unwrap().unwrap()
                })
            }),
            ("Redis SET NX and DEL", &mut || micros_each(1000, &mut in_redis)),
        ],
    );
}

pub fn delivery() {
    let (scratch, server) = (Scratch::new(), Server::start());
    let (mailbox, mut redis) =
        (FileBackplane::new(&scratch.directory, "bench").unwrap(), connect(&server.url));
    let [mut by_file, mut by_redis] = [scratch.path(), &server.url].map(|place| {
        let mut subscriber = Process::playing("subscriber", &[place]);
        subscriber.hear();
        subscriber
    });
    let latency = |subscriber: &mut Process, publish: &mut dyn FnMut(&str)| {
        std::thread::sleep(Duration::from_micros(500));
        publish(&now().to_string());
        subscriber.hear_numbers()[0]
    };
    race(
        "From publishing to another process's receiving",
        "us",
        2001,
        &mut [
            ("Redis pub/sub", &mut || {
                latency(&mut by_redis, &mut |sent| redis.publish("bench", sent).unwrap())
            }),
            ("FileBackplane", &mut || {
                latency(&mut by_file, &mut |sent| mailbox.publish(Action::Remove, sent).unwrap())
            }),
        ],
    );
}

pub fn subscriber(arguments: &[String]) {
    let report = |sent: &str| println!("{}", micros_since(sent.parse().unwrap()));
    if arguments[0].starts_with("redis://") {
        let mut connection = connect(&arguments[0]);
        let mut channel = connection.as_pubsub();
        channel.subscribe("bench").unwrap();
        println!("ready");
        while let Ok(message) = channel.get_message() {
            report(&message.get_payload::<String>().unwrap());
        }
    } else {
        let subscription =
            FileBackplane::new(&open(&arguments[0]), "bench").unwrap().subscribe().unwrap();
        println!("ready");
        while let Ok(Notification::Message(message)) = subscription.receiver().recv() {
            report(message.key());
        }
    }
}

pub fn start() {
    let scratch = Scratch::new();
    let cache =
        Cache::<u64>::builder("bench").directory(&scratch.directory).ttl(HOUR).build().unwrap();
    (0..100_000).for_each(|number| cache.set(&key(number), number as u64).unwrap());
    let run = |program: &str| {
        let mut command = Command::new(std::env::current_exe().unwrap().with_file_name(program));
        command.arg(scratch.path());
        micros_each(1, |_| assert!(command.status().unwrap().success()))
    };
    race(
        "A process's whole life",
        "us",
        501,
        &mut [
            ("empty", &mut || run("empty")),
            ("reads 1 of 100,000 entries", &mut || run("read_one")),
        ],
    );
}
