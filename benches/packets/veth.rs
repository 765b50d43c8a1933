//! A link of the benchmark's own, with a sender on one core and all receiving on another.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::Outcome;
use crate::lab::{FAR, Lab, NEAR, NEAR_MAC, shell};
use crate::sender::Sender;

pub struct Veth {
    lab: Lab,
    pub frame_len: usize,
    sending_cpu: CpuSet,
    receiving_cpu: CpuSet,
}

impl Veth {
    /// Moves the calling thread to the receiving end.
    pub fn new(frame_len: usize) -> Outcome<Self> {
        let lab = Lab::with(&format!("mtu {}", frame_len.max(1514) - 14));
        lab.add_addresses();
        // The sender cuts its frames up itself, and hands them to a kernel thread of the receiver,
        // as a NIC would. By default, veth does the receiver's work inside the sender's call.
        lab.far.shell(&format!(
            "ethtool -K {FAR} tso off tx-udp-segmentation off
             ip neigh add 10.0.0.2 lladdr {NEAR_MAC} dev {FAR}"
        ));
        shell(&format!(
            "ethtool -K {NEAR} gro on
             unshare --mount sh -ec 'mount -t sysfs none /sys; echo 1 > /sys/class/net/{NEAR}/threaded'"
        ));
        let allowed = sched_getaffinity(None)?;
        let mut cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).map(|cpu| {
            let mut one = CpuSet::new();
            one.set(cpu);
            one
        });
        let sending_cpu = cpus.next().ok_or("no CPU")?;
        let receiving_cpu = cpus.next_back().unwrap_or(sending_cpu);
        sched_setaffinity(None, &receiving_cpu)?;
        Ok(Self { lab, frame_len, sending_cpu, receiving_cpu })
    }

    /// Runs `work` while the link is flooded. Also returns how many frames a second were sent.
    pub fn flooded<T>(&self, work: impl FnOnce() -> Outcome<T>) -> Outcome<(T, f64)> {
        let is_done = AtomicBool::new(false);
        let flood = || {
            self.lab.far.enter();
            sched_setaffinity(None, &self.sending_cpu)?;
            Sender::new([10, 0, 0, 2].into(), self.frame_len)?.send_while(|| !is_done.load(Relaxed))
        };
        self.pin_kernel_thread()?;
        thread::scope(|scope| {
            let (start, sender) = (Instant::now(), scope.spawn(flood));
            let outcome = work();
            is_done.store(true, Relaxed);
            let sent = sender.join().expect("it cannot panic")?;
            Ok((outcome?, sent as f64 / start.elapsed().as_secs_f64()))
        })
    }

    /// Attaching XDP can replace the thread.
    fn pin_kernel_thread(&self) -> Outcome<()> {
        for entry in fs::read_dir("/proc")?.flatten() {
            let name = fs::read_to_string(entry.path().join("comm")).unwrap_or_default();
            if name.starts_with(&format!("napi/{NEAR}-")) {
                let pid = entry.file_name().to_string_lossy().parse()?;
                sched_setaffinity(Pid::from_raw(pid), &self.receiving_cpu)?;
            }
        }
        Ok(())
    }
}
