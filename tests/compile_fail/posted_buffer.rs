use wharfage::Jetty;
use wharfage::urma::{Buffer, RemoteJetty, Request};

fn write_while_sending(jetty: &mut Jetty, target: &RemoteJetty, mut buffer: Buffer) {
    jetty.post(Request::send(target, buffer)).unwrap();
    buffer[0] = 1;
}

fn read_while_receiving(jetty: &mut Jetty, buffer: Buffer) -> u8 {
    jetty.post_recv(0, buffer).unwrap();
    buffer[0]
}

fn keep_a_slice(jetty: &mut Jetty, buffer: Buffer) -> u8 {
    let bytes = &buffer[..];
    jetty.post_recv(0, buffer).unwrap();
    bytes[0]
}

fn main() {}
