//! A link of the benchmark's own, with a sender on one core and all receiving on another.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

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
        // The sender cuts its frames up itself, and hands them to a kernel thread of the receiver,
        // as a NIC would. By default, veth does the receiver's work inside the sender's call.
        // Neither end has IPv6 or needs ARP, whose frames a bare AF_XDP receiver would take.
        lab.far.shell(&format!(
            "ip addr add 10.0.0.1/24 dev {FAR}
             ethtool -K {FAR} tso off tx-udp-segmentation off
             ip neigh add 10.0.0.2 lladdr {NEAR_MAC} dev {FAR}"
        ));
        shell(&format!(
            "ip addr add 10.0.0.2/24 dev {NEAR}
             ethtool -K {NEAR} gro on
             ip neigh add 10.0.0.1 lladdr 02:00:00:00:00:01 dev {NEAR}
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

    /// Runs `work` while the link is flooded.
    pub fn flooded<T>(&self, work: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
        let is_done = AtomicBool::new(false);
        let flood = || {
            self.lab.far.enter();
            sched_setaffinity(None, &self.sending_cpu)?;
            Sender::new([10, 0, 0, 2].into(), self.frame_len)?.send_while(|| !is_done.load(Relaxed))
        };
        self.pin_kernel_thread()?;
        thread::scope(|scope| {
            let sender = scope.spawn(flood);
            let outcome = work();
            is_done.store(true, Relaxed);
            sender.join().expect("it cannot panic").and(outcome)
        })
    }

    /// The frames a second that the kernel takes from the flooded link, with no program reading them.
    pub fn bare_rate(&self, warm_up: Duration, time: Duration) -> Outcome<f64> {
        let received_after = |time| -> Outcome<(u64, Instant)> {
            thread::sleep(time);
            let table = fs::read_to_string("/proc/thread-self/net/dev")?;
            let row = table.split_once(&format!("{NEAR}:")).ok_or("the link is gone")?.1;
            Ok((row.split_whitespace().nth(1).unwrap_or_default().parse()?, Instant::now()))
        };
        self.flooded(|| {
            let (before, after) = (received_after(warm_up)?, received_after(time)?);
            Ok((after.0 - before.0) as f64 / (after.1 - before.1).as_secs_f64())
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
