//! The main job: steers a capture's DNS frames to a second process, which writes their numbers down.

#[cfg(feature = "handler")]
mod handler;

use std::error::Error;
use std::fs::File;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, process};

use wharfage::packet::{Action, Frame, LinkType, Match, PcapngWriter, Port};
use wharfage::urma::Context;
use wharfage::{FlowPipe, QueChan, RxQueue};

const CAPTURE: &str = "traffic.pcapng";
const FRAMES: u16 = 3000;
const PATIENCE: Duration = Duration::from_secs(60);

fn main() -> Result<(), Box<dyn Error>> {
    if let Some(name) = env::args().nth(1) {
        return receive(&name);
    }
    write_capture()?;
    let name = format!("outside-{}", process::id());
    let receiver = Command::new(env::current_exe()?).arg(&name).stdout(Stdio::piped()).spawn()?;
    steer(&name)?;

    let output = receiver.wait_with_output()?;
    let expected: Vec<u16> = (0..FRAMES).step_by(3).collect();
    assert!(output.status.success());
    assert_eq!(String::from_utf8(output.stdout)?, format!("{expected:?}"));
    println!("{} of {FRAMES} frames reached the second process", expected.len());
    #[cfg(feature = "handler")]
    handler::check();
    Ok(())
}

/// Empty UDP datagrams whose source port is their number. Every third is for port 53.
fn write_capture() -> Result<(), Box<dyn Error>> {
    const IP: [u8; 20] = [0x45, 0, 0, 28, 0, 0, 0, 0, 64, 17, 0, 0, 192, 0, 2, 1, 192, 0, 2, 2];
    let mut writer = PcapngWriter::new(File::create(CAPTURE)?)?;
    for number in 0..FRAMES {
        let udp = [number, 53 + number % 3, 8, 0].map(u16::to_be_bytes);
        let (data, link_type) = (&[&IP, udp.as_flattened()].concat(), LinkType::RawIp);
        writer.write(&Frame { data, original_len: 28, timestamp_ns: 0, link_type, number: 0 })?;
    }
    writer.finish()?;
    Ok(())
}

fn steer(name: &str) -> Result<(), Box<dyn Error>> {
    let port = Port::open_capture(CAPTURE)?;
    let mut queue = RxQueue::new(&port)?;
    let mut rules = FlowPipe::root(&port);
    rules.add(0, Match::udp4().dst_port(53), Action::queue(&queue))?;

    let mut channel = QueChan::attach(&Context::open()?, name, PATIENCE)?;
    while let Some(burst) = queue.recv()? {
        for frame in burst.iter() {
            channel.push(frame.data)?;
        }
    }
    Ok(channel.close()?)
}

fn receive(name: &str) -> Result<(), Box<dyn Error>> {
    let mut channel = QueChan::listen(&Context::open()?, name)?;
    let mut numbers = Vec::new();
    while let Some(frame) = channel.dequeue_timeout(PATIENCE)? {
        numbers.push(u16::from_be_bytes([frame[20], frame[21]]));
    }
    print!("{numbers:?}");
    Ok(())
}
