//! The byte ring, on the default device (`WHARFAGE_DEVICE` names another) and on awkward ones.

mod calls;
mod collector;
#[path = "../support/counting.rs"]
mod counting;
mod ending;
mod model;
#[path = "../support/mod.rs"]
mod support;
#[allow(dead_code, reason = "only the devices and names are needed")]
#[path = "../queue/traffic.rs"]
mod traffic;

use wharfage::ring::{Reader, RingOptions, WhenFull, Writer, WriterOptions};
use wharfage::urma::{Context, Device};

use crate::support::PATIENCE;
use crate::traffic::unique_name;

fn connect(context: &Context, address: &str, when_full: WhenFull) -> Writer {
    let options = WriterOptions::default().when_full(when_full);
    let mut writer = Writer::attach_with(context, address, &options, PATIENCE).unwrap();
    writer.set_wait(PATIENCE);
    writer
}

fn listen(device: &Device, capacity: usize) -> Reader {
    let options = RingOptions::default().capacity(capacity);
    let mut reader =
        Reader::listen_with(&device.open().unwrap(), &unique_name(), &options).unwrap();
    reader.set_wait(PATIENCE);
    reader
}

fn ring(device: &Device, capacity: usize, when_full: WhenFull) -> (Reader, Writer) {
    let reader = listen(device, capacity);
    let writer = connect(&device.open().unwrap(), reader.address(), when_full);
    (reader, writer)
}
