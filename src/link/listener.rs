//! Accepts links under a name, on the agent's thread, and sleeps on all of them.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};

use super::agent::Agent;
use super::control::{Control, UNEXPECTED, socket_name};
use super::lane::Geometry;
use super::receiver::{Receiver, ReceiverTask};
use super::{Error, Result};
use crate::sync::{self, Event, Next, Socket, TaskHandle, Wait, lock, sleep_on};
use crate::urma::{Context, Jfce};

/// The most links that wait for an application that is not calling.
const MAX_WAITING: usize = 1024;

struct Lobby {
    geometry: Geometry,
    jfce: Jfce,
    news: Arc<Event>,
    /// The connections that have not said `Hello`.
    strangers: Mutex<HashMap<u64, TaskHandle>>,
    waiting: Mutex<Vec<Receiver>>,
    has_waiting: AtomicBool,
}

impl Lobby {
    /// `None` until the `Hello` has come.
    fn greet(&self, socket: &Arc<Socket>) -> Result<Option<ReceiverTask>> {
        let sender = match Control::receive(socket)? {
            Some(Control::Hello(sender)) => sender,
            Some(_) => return Err(UNEXPECTED),
            None => return Ok(None),
        };
        if lock(&self.waiting).len() >= MAX_WAITING {
            return Err(Error::Invalid("1024 producers are waiting for it to dequeue"));
        }
        let (receiver, mut task) = Receiver::accept(
            socket.clone(),
            &sender,
            self.geometry,
            &self.jfce,
            self.news.clone(),
        )?;
        // Under the lock, so that the application sends nothing ahead of the welcome; after the
        // flag, so that it cannot miss a sender that believes itself connected.
        let mut waiting = lock(&self.waiting);
        waiting.push(receiver);
        self.has_waiting.store(true, Release);
        task.welcome();
        self.news.set();
        Ok(Some(task))
    }

    fn admit(self: &Arc<Self>, number: u64, socket: Socket) -> std::io::Result<()> {
        let (lobby, socket, mut served) = (self.clone(), Arc::new(socket), None::<ReceiverTask>);
        let task = socket.task().clone();
        task.start(move || {
            if let Some(task) = &mut served {
                return task.run();
            }
            let next = match lobby.greet(&socket) {
                Ok(None) => return Next::Idle,
                Ok(task) => {
                    served = task;
                    Next::Idle
                }
                Err(error) => {
                    tracing::warn!(%error, "turned a connection down");
                    Control::Refuse(error.to_string()).send(&socket);
                    Next::Done
                }
            };
            lock(&lobby.strangers).remove(&number);
            next
        })?;
        lock(&self.strangers).insert(number, task);
        Ok(())
    }
}

pub(crate) struct Listener {
    lobby: Arc<Lobby>,
    accepting: TaskHandle,
    _agent: Arc<Agent>,
}

impl Listener {
    pub fn bind(context: &Context, name: &str, geometry: Geometry) -> Result<Self> {
        let bound =
            sync::Listener::bind(&socket_name(name)?).map_err(|error| match error.kind() {
                std::io::ErrorKind::AddrInUse => Error::NameTaken(name.into()),
                _ => Error::system("listen")(error),
            })?;
        let agent = Agent::of(context)?;
        let lobby = Arc::new(Lobby {
            geometry,
            jfce: Jfce::new(context)?,
            news: Arc::new(Event::new().map_err(Error::system("make an event"))?),
            strangers: Mutex::default(),
            waiting: Mutex::default(),
            has_waiting: AtomicBool::new(false),
        });
        let (served, mut count) = (lobby.clone(), 0);
        let accepting = bound.serve(agent.spawner(), move |socket| {
            count += 1;
            served.admit(count, socket)
        });
        Ok(Self { lobby, accepting: accepting.map_err(Error::system("listen"))?, _agent: agent })
    }

    /// The links that have been made since the last call.
    #[inline]
    pub fn accept(&self) -> Vec<Receiver> {
        if !self.lobby.has_waiting.load(Acquire) {
            return Vec::new();
        }
        let mut waiting = lock(&self.lobby.waiting);
        self.lobby.has_waiting.store(false, Relaxed);
        std::mem::take(&mut waiting)
    }

    /// Forgets past wake-ups. Then prepare each receiver, poll them all, and [`sleep`](Self::sleep).
    pub fn prepare_for_sleep(&self) -> Result<()> {
        self.lobby.news.clear();
        while self.lobby.jfce.wait(Wait::No)?.is_some() {}
        Ok(())
    }

    /// Sleeps until a link is made, or a prepared receiver has something new.
    pub fn sleep(&self, wait: Wait) -> Result<()> {
        let fds = [self.lobby.news.as_fd(), self.lobby.jfce.as_fd()];
        sleep_on(fds, wait).map_err(Error::system("sleep"))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.accepting.cancel();
        let strangers = std::mem::take(&mut *lock(&self.lobby.strangers));
        strangers.values().for_each(TaskHandle::cancel);
        // Their tasks hold the lobby.
        drop(self.accept());
    }
}
