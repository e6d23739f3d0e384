//! A store on an executor of the application's.

use std::sync::{Arc, Mutex};

use hostcache::{
    Command, Error, ErrorKind, Executor, FillProtocol, Outcome, Reply, RespStore, Result, Store,
};

struct Canned {
    answer: Result<Vec<Reply>>,
    keys: Mutex<Vec<Vec<u8>>>,
}

impl Executor for Canned {
    fn execute(&self, commands: &[Command<'_>]) -> Result<Vec<Reply>> {
        self.keys
            .lock()
            .unwrap()
            .extend(commands.iter().filter_map(Command::first_key).map(Vec::from));
        self.answer.clone()
    }
}

fn store_answering(answer: Result<Vec<Reply>>) -> (RespStore, Arc<Canned>) {
    let canned = Arc::new(Canned { answer, keys: Mutex::default() });
    (RespStore::builder(&canned).fill_protocol(FillProtocol::Native).build().unwrap(), canned)
}

#[test]
fn a_substitute_gets_the_commands_and_gives_the_replies() {
    let (store, canned) = store_answering(Ok(vec![Reply::Bulk(b"RDC1\n0\n0\n\xff\0".into())]));
    assert_eq!(store.get("k").unwrap().unwrap(), b"\xff\0");
    assert_eq!(*canned.keys.lock().unwrap(), [b"default:ruvio:cache:v1:k"]);
}

#[test]
fn a_substitute_that_fails_is_not_asked_again() {
    let (store, canned) = store_answering(Err(Error::other("the tunnel is down")));
    let error = store.remove("k").unwrap_err();
    assert_eq!((error.kind(), error.outcome()), (ErrorKind::Other, Outcome::Uncertain));
    assert_eq!(canned.keys.lock().unwrap().len(), 1);
}

#[test]
fn the_wrong_number_of_replies_is_an_error() {
    for count in [0, 2] {
        let (store, _) = store_answering(Ok(vec![Reply::Nil; count]));
        assert_eq!(store.get("k").unwrap_err().kind(), ErrorKind::Protocol);
        assert_eq!(store.remove("k").unwrap_err().outcome(), Outcome::Uncertain);
    }
}
