//! The DOCA back end: the NIC steers, and writes frames to host or GPU memory.
//!
//! Frames go from the root pipe through a [`table`] for each `FlowPipe` to a [`sink`], which is the
//! kernel, nowhere, or some queues. Every object holds those that must outlive it.

mod cpu;
mod device;
mod engine;
mod error;
mod flow;
mod gpu;
#[cfg(test)]
#[path = "../../../tests/doca/gpu_ring.rs"]
mod gpu_ring_tests;
mod handle;
mod log;
mod losses;
mod nic;
mod pipe;
mod rxq;
mod sink;
mod table;
mod translate;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use self::cpu::{CpuQueues, CpuSource};
use self::device::Device;
use self::engine::ProgressEngine;
use self::flow::Adapter;
use self::nic::Nic;
use self::rxq::Geometry;
use super::backend::Parts;
use super::live::Interface;
use super::{PortBuilder, Result};

/// Opens the NIC that `settings` names. Also returns the name of its kernel interface.
pub(super) fn open(settings: &PortBuilder) -> Result<(Parts, String)> {
    log::forward();
    let device = Device::open(&settings.device)?;
    let name = device.names.interface.clone().unwrap_or_else(|| settings.device.clone());
    let slot_size = settings.slot_size_for(Interface::find(&name).ok().as_ref())?;
    let geometry = Geometry { depth: settings.depth as u32, slot_size: slot_size as u32 };
    let adapter = Adapter::new(device)?;
    geometry.check(&adapter)?;

    let engine = Arc::new(ProgressEngine::new()?);
    let queues = Arc::new(Mutex::new(CpuQueues::new(Arc::clone(&engine), geometry)));
    let offload = Box::new(Nic::new(adapter, geometry, Arc::clone(&queues))?);
    let is_interrupted = Arc::new(AtomicBool::new(false));
    let interrupt = {
        let (is_interrupted, engine) = (Arc::clone(&is_interrupted), Arc::downgrade(&engine));
        move || {
            is_interrupted.store(true, Ordering::Release);
            if let Some(engine) = engine.upgrade() {
                engine.wake.set();
            }
        }
    };
    let source = Box::new(CpuSource { queues, engine, is_interrupted });
    Ok((Parts { source, offload, interrupt: Some(Box::new(interrupt)) }, name))
}
