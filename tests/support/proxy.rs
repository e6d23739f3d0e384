//! A TCP proxy that can disturb subscriptions alone, cut everything, or hold back one command or reply.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use hostcache::Client;

use crate::support::eventually;
use crate::support::server::{Server, patient_client};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Link {
    #[default]
    Open,
    /// Subscriptions are closed, new ones too.
    Cut,
    /// Subscriptions stay open, and what they carry is lost.
    Frozen,
    /// Every connection is closed when it is next used.
    Severed,
}

#[derive(Default)]
enum Hold {
    #[default]
    Nothing,
    NextWith(&'static str),
    Holding,
}

#[derive(Default)]
struct State {
    link: Link,
    subscribers: Vec<TcpStream>,
    hold: Hold,
    is_stopped: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    released: Condvar,
}

pub struct Proxy {
    address: SocketAddr,
    shared: Arc<Shared>,
}

impl Proxy {
    pub fn before(server: &Server) -> Self {
        let (listener, target) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.address());
        let proxy = Self { address: listener.local_addr().unwrap(), shared: Arc::default() };
        let shared = proxy.shared.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if shared.state.lock().unwrap().is_stopped {
                    return;
                }
                let Ok(server) = TcpStream::connect(&target) else { continue };
                let is_subscription = Arc::new(AtomicBool::new(false));
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    let (shared, is_subscription) = (shared.clone(), is_subscription.clone());
                    thread::spawn(move || shared.pump(from, to, &is_subscription));
                }
            }
        });
        proxy
    }

    pub fn client(&self) -> Client {
        patient_client(&self.url())
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    /// Leaving [`Link::Frozen`] closes the connections, since they have lost bytes.
    pub fn set_link(&self, link: Link) {
        let mut state = self.shared.state.lock().unwrap();
        state.link = link;
        if link != Link::Frozen {
            state.subscribers.drain(..).for_each(|socket| _ = socket.shutdown(Shutdown::Both));
        }
    }

    pub fn hold_next_with(&self, text: &'static str) {
        self.shared.state.lock().unwrap().hold = Hold::NextWith(text);
    }

    pub fn await_held(&self) {
        eventually("something is held", || {
            matches!(self.shared.state.lock().unwrap().hold, Hold::Holding)
        });
    }

    pub fn release(&self) {
        self.shared.state.lock().unwrap().hold = Hold::Nothing;
        self.shared.released.notify_all();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.state.lock().unwrap().is_stopped = true;
        self.release();
        TcpStream::connect(self.address).ok();
    }
}

impl Shared {
    fn pump(&self, mut from: TcpStream, mut to: TcpStream, is_subscription: &AtomicBool) {
        to.set_nodelay(true).ok();
        let mut buffer = [0; 16 << 10];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            let text = String::from_utf8_lossy(&buffer[..count]);
            let mut state = self.state.lock().unwrap();
            if text.contains("SUBSCRIBE") {
                is_subscription.store(true, SeqCst);
                state.subscribers.push(from.try_clone().unwrap());
            }
            if matches!(state.hold, Hold::NextWith(wanted) if text.contains(wanted)) {
                state.hold = Hold::Holding;
                let is_holding = |state: &mut State| matches!(state.hold, Hold::Holding);
                state = self.released.wait_while(state, is_holding).unwrap();
            }
            let link = if is_subscription.load(SeqCst) || state.link == Link::Severed {
                state.link
            } else {
                Link::Open
            };
            drop(state);
            match link {
                Link::Frozen => {}
                Link::Open if to.write_all(&buffer[..count]).is_ok() => {}
                _ => break,
            }
        }
        [from, to].iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
    }
}
