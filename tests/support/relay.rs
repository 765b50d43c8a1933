//! A control socket by TCP that a test can cut, while the data goes its own way.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use wharfage::Network;
use wharfage::urma::{Context, Device};

pub fn random_key() -> Vec<u8> {
    super::pattern(fastrand::u64(..), 32)
}

pub fn on_loopback(device: &Device, key: &[u8]) -> Context {
    device.open_on(Some(Network::new("127.0.0.1", key).unwrap())).unwrap()
}

const TO_LISTENER: usize = 0;
const TO_CALLER: usize = 1;

/// Passes one connection on to a listener's port, until it is cut.
pub struct Relay {
    pub address: String,
    pub to_listener: TcpStream,
    to_caller: Arc<OnceLock<TcpStream>>,
    /// By direction.
    is_cut: Arc<[AtomicBool; 2]>,
}

impl Relay {
    pub fn to(address: &str) -> Self {
        let (place, name) = address.split_once('/').unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self {
            address: format!("{}/{name}", listener.local_addr().unwrap()),
            to_listener: TcpStream::connect(place).unwrap(),
            to_caller: Arc::default(),
            is_cut: Arc::default(),
        };
        let far = relay.to_listener.try_clone().unwrap();
        let (near, is_cut) = (relay.to_caller.clone(), relay.is_cut.clone());
        std::thread::spawn(move || {
            let near = near.get_or_init(|| listener.accept().unwrap().0);
            std::thread::scope(|scope| {
                scope.spawn(|| pass(near, &far, &is_cut[TO_LISTENER]));
                pass(&far, near, &is_cut[TO_CALLER]);
            });
        });
        relay
    }

    /// Both ends hear nothing more, not even an end.
    pub fn cut(&self) {
        self.is_cut.iter().for_each(|it| it.store(true, SeqCst));
    }

    /// The caller hears what has been said, and then the end. The listener does not learn of that,
    /// so its requests can still land.
    pub fn hang_up_on_caller(&self) {
        self.is_cut[TO_LISTENER].store(true, SeqCst);
        self.to_listener.shutdown(Shutdown::Read).unwrap();
    }

    /// The same the other way round.
    pub fn hang_up_on_listener(&self) {
        self.is_cut[TO_CALLER].store(true, SeqCst);
        self.to_caller.wait().shutdown(Shutdown::Read).unwrap();
    }
}

fn pass(mut from: &TcpStream, mut to: &TcpStream, is_cut: &AtomicBool) {
    let mut bytes = [0; 512];
    while let Ok(len @ 1..) = from.read(&mut bytes) {
        let _ = to.write_all(&bytes[..if is_cut.load(SeqCst) { 0 } else { len }]);
    }
    let _ = (!is_cut.load(SeqCst)).then(|| to.shutdown(Shutdown::Write));
}
