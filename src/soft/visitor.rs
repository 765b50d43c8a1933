//! The service thread's work for another context on this host.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Weak};

use super::channel::Inbound;
use super::exports::Writer;
use super::receive::ReceiveQueue;
use super::stream::Hub;
use super::wire::{self, Kind, Message};
use crate::sync::{Next, Received, Socket};

pub(super) struct Visitor {
    socket: Arc<Socket>,
    hub: Arc<Hub>,
    writer: Option<Arc<Writer>>,
    channels: HashMap<u64, Weak<ReceiveQueue>>,
}

impl Visitor {
    pub fn start(socket: Socket, hub: Arc<Hub>) -> io::Result<()> {
        let (task, socket) = (socket.task().clone(), Arc::new(socket));
        let mut visitor = Self { socket, hub, writer: None, channels: HashMap::new() };
        task.start(move || visitor.serve())
    }

    fn serve(&mut self) -> Next {
        let socket = self.socket.clone();
        if socket.drain(|received| self.handle(received)).is_ok() {
            return Next::Idle;
        }
        for queue in self.channels.values().filter_map(Weak::upgrade) {
            queue.close_channels(|channel| channel.is_from(&socket));
        }
        self.writer.iter().for_each(|writer| self.hub.exports.dismiss(writer));
        Next::Done
    }

    fn handle(&mut self, mut received: Received) -> io::Result<()> {
        let message = Message::parse(received.bytes())?;
        match (message.kind, received.fds.pop()) {
            (Kind::Import, None) => {
                self.hub.exports.answer(&message, &self.socket, &mut self.writer)
            }
            // The kernel drops a descriptor for which this process has no room.
            (Kind::Open, ring) => {
                let ring = ring.ok_or_else(|| io::Error::from_raw_os_error(libc::EMFILE));
                match ring
                    .and_then(|ring| Inbound::new(&message, ring.as_fd(), self.socket.clone()))
                {
                    Ok(channel) => self.open(&message, channel),
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a channel");
                        Message::new(Kind::Exhausted, message.serial).send(&self.socket, &[]);
                    }
                }
            }
            (Kind::Kick, None) => {
                if let Some(queue) = self.channels.get(&message.serial).and_then(Weak::upgrade) {
                    queue.serve(true);
                    if !queue.has_channel(&self.socket, message.serial) {
                        self.channels.remove(&message.serial);
                    }
                }
            }
            (Kind::Ping, None) => Message::new(Kind::Served, 0).send(&self.socket, &[]),
            // If it cannot be served, its sender sees it end.
            (Kind::Stream, socket) => _ = socket.map(|socket| self.hub.accept(socket)),
            _ => return Err(wire::garbage()),
        }
        Ok(())
    }

    fn open(&mut self, message: &Message, channel: Inbound) {
        let opened = Message::new(Kind::Opened, message.serial);
        self.hub.targets.with(message.object, message.token, |found| match found {
            Ok(queue) => {
                self.channels.retain(|_, queue| queue.strong_count() > 0);
                self.channels.insert(message.serial, Arc::downgrade(queue));
                opened.send(&self.socket, queue.notifier.doorbell().as_slice());
                queue.add_channel(channel);
            }
            Err(status) => {
                channel.refuse(status);
                opened.send(&self.socket, &[]);
            }
        });
    }
}
