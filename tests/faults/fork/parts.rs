//! Lockers and backplanes across a fork.

use std::collections::HashSet;
use std::process::{Command, Stdio};
use std::time::Duration;

use hostcache::{
    Action, Backplane, FileBackplane, FileLocker, Locker, Notification, Reply, RespBackplane,
    RespLocker,
};

use super::forked::fork;
use crate::support::server::{Server, patient_client};
use crate::support::setups::{Kind, NAME, Setup, Stage, per_setup};
use crate::support::{Child, PATIENCE, eventually, seconds};
use crate::{GAP, apart, next, setup_of};

macro_rules! per_medium {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            super::per_setup!(@each $test:
                files = Directory,
                #[ignore = "needs a server"]
                server = Server,
            );
        }
    )+};
}

per_medium!(
    the_parents_release_frees_a_lock_that_a_fork_has_a_copy_of,
    a_fork_that_drops_its_copy_of_a_guard_releases_nothing,
    a_subscription_resumes_in_a_fork_with_a_gap_and_stays_with_the_parent_too,
    forks_have_distinct_source_ids_even_if_the_program_drew_random_numbers_before,
);

fn locker(setup: &Setup) -> Box<dyn Locker> {
    match setup.kind {
        Kind::Server => Box::new(RespLocker::new(&patient_client(&setup.store), NAME).unwrap()),
        _ => Box::new(FileLocker::new(&setup.directory(), NAME).unwrap()),
    }
}

fn backplane(setup: &Setup) -> Box<dyn Backplane> {
    match setup.kind {
        Kind::Server => Box::new(RespBackplane::new(&patient_client(&setup.store), NAME).unwrap()),
        _ => Box::new(FileBackplane::new(&setup.directory(), NAME).unwrap()),
    }
}

fn is_free(locker: &dyn Locker, name: &str) -> bool {
    locker.acquire(name, Duration::ZERO).unwrap().is_some()
}

fn the_parents_release_frees_a_lock_that_a_fork_has_a_copy_of(setup: &Setup) {
    apart(setup, |parent| {
        let locker = locker(&setup_of(parent));
        let guard = locker.acquire("job", PATIENCE).unwrap().unwrap();
        let worker = fork(|link| {
            link.meet();
            assert!(is_free(&locker, "job"));
        });
        drop(guard);
        assert!(is_free(&locker, "job"));
        worker.link.meet();
        worker.finish();
    });
}

fn a_fork_that_drops_its_copy_of_a_guard_releases_nothing(setup: &Setup) {
    apart(setup, |parent| {
        let locker = locker(&setup_of(parent));
        let mut guard = locker.acquire("job", PATIENCE).unwrap();
        fork(|_| {
            assert!(!guard.take().unwrap().is_held());
            assert!(!is_free(&locker, "job"));
        })
        .finish();
        assert!(guard.as_ref().unwrap().is_held());
        assert!(!is_free(&locker, "job"));
    });
}

#[test]
#[ignore = "needs a server"]
fn a_fork_renews_its_own_leases() {
    apart(&Stage::new(Kind::Server), |parent| {
        let client = patient_client(&setup_of(parent).store);
        let locker = RespLocker::builder(&client, NAME).lease(seconds(1)).build().unwrap();
        let inherited = locker.acquire("inherited", PATIENCE).unwrap();
        let worker = fork(|link| {
            let own = locker.acquire("own", PATIENCE).unwrap().unwrap();
            link.meet();
            link.meet();
            assert!(own.is_held());
        });
        worker.link.meet();
        drop(inherited);
        assert!(is_free(&locker, "inherited"));
        assert!(locker.acquire("own", seconds(2)).unwrap().is_none());
        worker.link.meet();
        worker.finish();
    });
}

#[test]
#[ignore = "needs a server"]
fn a_subscription_that_resumes_in_a_fork_during_an_outage_connects_by_itself() {
    let mut server = Server::start();
    let child = Child::spawn(&[&server.url()], |parent| {
        let backplane = RespBackplane::new(&patient_client(parent.argument(0)), NAME).unwrap();
        let subscription = backplane.subscribe().unwrap();
        parent.say("subscribed");
        // The parent's thread has noticed the outage, and holds no lock.
        assert_eq!(next(&subscription), GAP);
        let worker = fork(|link| {
            let receiver = subscription.receiver();
            link.meet();
            while receiver.recv_timeout(PATIENCE).unwrap() == Notification::Gap {}
        });
        worker.link.meet();
        parent.say("forked");
        worker.finish();
    });
    assert_eq!(child.hear(), "subscribed");
    server.kill();
    assert_eq!(child.hear(), "forked");
    server.restart();
    eventually("both processes subscribe again", || {
        let counts = server.call(&["PUBSUB", "NUMSUB", NAME]);
        matches!(counts, Reply::Array(items) if items[1] == Reply::Integer(2))
    });
    RespBackplane::new(&server.client(), NAME).unwrap().publish(Action::Remove, "key").unwrap();
    child.finish();
}

#[test]
fn a_program_that_a_killed_holder_spawned_does_not_keep_its_lock() {
    let stage = Stage::new(Kind::Directory);
    let (input, _open_to_the_end) = std::io::pipe().unwrap();
    // `Child` has no other way to hand over a descriptor.
    let as_stderr = |command: &mut Command| _ = command.stderr(input);
    let holder = Child::spawn_with(&[&stage.to_string()], as_stderr, |parent| {
        let _guard = locker(&setup_of(parent)).acquire("job", PATIENCE).unwrap().unwrap();
        let input = std::os::fd::AsFd::as_fd(&std::io::stderr()).try_clone_to_owned().unwrap();
        let mut program = Command::new("cat").stdin(input).stdout(Stdio::null()).spawn().unwrap();
        parent.say(program.id());
        program.wait().unwrap();
    });
    let program = rustix::process::Pid::from_raw(holder.hear().parse().unwrap()).unwrap();
    assert!(!is_free(&locker(&stage), "job"));
    holder.kill();
    assert!(locker(&stage).acquire("job", PATIENCE).unwrap().is_some());
    rustix::process::test_kill_process(program).expect("the program still runs");
}

fn a_subscription_resumes_in_a_fork_with_a_gap_and_stays_with_the_parent_too(setup: &Setup) {
    apart(setup, |parent| {
        let backplane = backplane(&setup_of(parent));
        backplane.publish(Action::Remove, "before").unwrap();
        let mut subscription = Some(backplane.subscribe().unwrap());
        let worker = fork(|link| {
            let subscription = subscription.take().unwrap();
            assert_eq!(next(&subscription), GAP);
            link.meet();
            let heard = std::iter::repeat_with(|| next(&subscription)).find(|key| key != GAP);
            assert_eq!(heard.unwrap(), "from the parent");
            backplane.publish(Action::Remove, "from the fork").unwrap();
        });
        let subscription = subscription.unwrap();
        worker.link.meet();
        backplane.publish(Action::Remove, "from the parent").unwrap();
        worker.finish();
        assert_eq!(next(&subscription), "from the fork");
        self::backplane(&setup_of(parent)).publish(Action::Remove, "after").unwrap();
        assert_eq!(next(&subscription), "after");
    });
}

fn forks_have_distinct_source_ids_even_if_the_program_drew_random_numbers_before(setup: &Setup) {
    apart(setup, |parent| {
        let setup = setup_of(parent);
        // On another thread, so that the one which forks has drawn only the program's number.
        let (backplane, subscription) =
            std::thread::spawn(move || (backplane(&setup), backplane(&setup).subscribe().unwrap()))
                .join()
                .unwrap();
        rand::random::<u64>();
        let mut sources = HashSet::new();
        for _ in 0..3 {
            fork(|_| backplane.publish(Action::Remove, "key").unwrap()).finish();
            match subscription.receiver().recv_timeout(PATIENCE).unwrap() {
                Notification::Message(message) => sources.insert(message.source_id().to_owned()),
                Notification::Gap => panic!("a gap"),
            };
        }
        assert_eq!(sources.len(), 3);
    });
}

#[test]
fn a_killed_holders_file_lock_lasts_until_its_fork_ends() {
    apart(&Stage::new(Kind::Directory), |parent| {
        let locker = locker(&setup_of(parent));
        let (mut until_dismissed, dismissal) = std::io::pipe().unwrap();
        let mut dismissal = Some(dismissal);
        let holder = fork(|link| {
            dismissal.take();
            let _guard = locker.acquire("job", PATIENCE).unwrap().unwrap();
            let _worker = fork(|_| _ = std::io::Read::read(&mut until_dismissed, &mut [0]));
            link.meet();
            link.meet();
        });
        holder.link.meet();
        drop(holder);
        assert!(!is_free(&locker, "job"));
        drop(dismissal);
        assert!(locker.acquire("job", PATIENCE).unwrap().is_some());
    });
}
