//! The handshake that both ends of a link go through, and the agent's task for it afterwards.

use std::sync::Arc;
use std::time::Duration;

use super::control::{Control, MAX_REST, Port, Protocol, TURN, UNEXPECTED};
use super::inlet::{Inlet, InletDraft};
use super::inlet_task::InletTask;
use super::lane::Geometry;
use super::outlet::{Outlet, OutletDraft};
use super::outlet_task::OutletTask;
use super::poller::{Bell, Poller};
use super::wire::Wire;
use super::{Error, Result};
use crate::sync::Next;

/// A connection with a lane in either direction, or in both. It ends when both halves are dropped.
pub(crate) struct Link {
    pub outlet: Option<Outlet>,
    pub inlet: Option<Inlet>,
    /// What the peer's protocol said in the handshake.
    pub greeting: Vec<u8>,
}

/// The peer's part of the handshake.
#[derive(Default)]
pub(super) struct Theirs {
    pub lane: Option<(Port, Geometry)>,
    pub source: Option<Port>,
    pub greeting: Vec<u8>,
}

impl Theirs {
    /// True once it is complete.
    pub fn take(&mut self, message: Control) -> Result<bool> {
        match message {
            Control::Lane(port, geometry) if self.lane.is_none() => {
                self.lane = Some((port, geometry))
            }
            Control::Source(port) if self.source.is_none() => self.source = Some(port),
            Control::Open(greeting) => {
                self.greeting = greeting;
                return Ok(true);
            }
            Control::Refuse(reason) => return Err(Error::Refused(reason)),
            _ => return Err(UNEXPECTED),
        }
        Ok(false)
    }
}

/// This end's part.
pub(super) struct Ours {
    outlet: Option<OutletDraft>,
    inlet: Option<InletDraft>,
    /// What tells the peer of them.
    pub messages: Vec<Control>,
}

impl Ours {
    pub fn new(
        poller: &Poller,
        sends: bool,
        receives: Option<Geometry>,
        greeting: &[u8],
    ) -> Result<Self> {
        if greeting.len() > MAX_REST {
            return Err(Error::Invalid("a greeting can have 200 bytes at most"));
        }
        let outlet = sends.then(|| OutletDraft::new(poller)).transpose()?;
        let inlet = receives.map(|geometry| InletDraft::new(poller, geometry)).transpose()?;
        let source = outlet.iter().map(|it| Control::Source(it.port()));
        let lane = inlet.iter().map(|it| Control::Lane(it.port(), it.geometry));
        let messages = source.chain(lane).chain([Control::Open(greeting.into())]).collect();
        Ok(Self { outlet, inlet, messages })
    }

    /// The link, and the task that must serve it.
    pub fn join(
        self,
        theirs: Theirs,
        wire: &Arc<Wire>,
        poller: &Poller,
        protocol: Protocol,
    ) -> Result<(Link, LinkTask)> {
        const MISMATCH: Error = Error::Protocol("a lane without its other end");
        let (mut outlet, outlet_task) = match (self.outlet, theirs.lane) {
            (Some(draft), Some((lane, geometry))) => {
                Some(draft.connect(&lane, geometry, wire, poller, protocol)?).unzip()
            }
            (None, None) => (None, None),
            _ => return Err(MISMATCH),
        };
        let (mut inlet, inlet_task) = match (self.inlet, theirs.source) {
            (Some(draft), Some(source)) => {
                Some(draft.connect(&source, wire, poller, protocol)?).unzip()
            }
            (None, None) => (None, None),
            _ => return Err(MISMATCH),
        };
        // Last, since a listener calls this from the very task that dropping it would cancel.
        let tether = Arc::new(Tether(wire.clone()));
        outlet.iter_mut().for_each(|outlet| outlet.tether = Some(tether.clone()));
        inlet.iter_mut().for_each(|inlet| inlet.tether = Some(tether.clone()));
        let task = LinkTask {
            wire: wire.clone(),
            bell: poller.bell.clone(),
            patience: poller.patience,
            outlet: outlet_task,
            inlet: inlet_task,
        };
        Ok((Link { outlet, inlet, greeting: theirs.greeting }, task))
    }
}

/// Ends the connection when the last half lets go of it.
pub(super) struct Tether(Arc<Wire>);

impl Drop for Tether {
    fn drop(&mut self) {
        self.0.task().cancel();
        self.0.shut_down();
    }
}

pub(super) struct LinkTask {
    wire: Arc<Wire>,
    bell: Arc<Bell>,
    patience: Duration,
    outlet: Option<OutletTask>,
    inlet: Option<InletTask>,
}

impl LinkTask {
    /// From here on, the end of the connection is the loss of a sender.
    pub fn mark_ready(&self) {
        self.inlet.iter().for_each(InletTask::mark_ready);
    }

    pub fn run(&mut self) -> Next {
        match self.serve() {
            Ok(pause) => pause.map_or(Next::Idle, Next::After),
            Err(error) => {
                self.wire.shut_down();
                self.outlet.iter().for_each(|outlet| outlet.end(&error));
                self.inlet.iter().for_each(|inlet| inlet.end(&error));
                self.bell.news.set();
                Next::Done
            }
        }
    }

    /// Returns when to run again.
    fn serve(&mut self) -> Result<Option<Duration>> {
        let mut news = false;
        for _ in 0..TURN {
            let Some(message) = self.wire.recv()? else { break };
            news |= match message {
                Control::ToOutlet(it) => self.outlet.as_mut().ok_or(UNEXPECTED)?.handle(it)?,
                Control::ToInlet(it) => self.inlet.as_mut().ok_or(UNEXPECTED)?.handle(it)?,
                Control::Ready => {
                    self.mark_ready();
                    false
                }
                Control::Heartbeat(patience) => {
                    self.wire.heard_beat(patience);
                    false
                }
                _ => return Err(UNEXPECTED),
            };
        }
        let pauses = [
            self.wire.keep_alive(self.patience)?,
            self.outlet.as_mut().map_or(Ok(None), |outlet| outlet.work(&mut news))?,
            self.inlet.as_mut().map_or(Ok(None), |inlet| inlet.work(&mut news))?,
        ];
        if news {
            self.bell.news.set();
        }
        Ok(pauses.into_iter().flatten().min())
    }
}
