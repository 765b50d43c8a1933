//! The ways that the software device reaches a peer. A test runs again in a child process for each,
//! so that every context and every peer process in it goes that way.

use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::{env, io};

use rustix::process::{Signal, set_parent_process_death_signal};
use wharfage::urma::Token;

use super::process::this_test;

const CHOSEN: &str = "WHARFAGE_TEST_TRANSPORT";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    SharedMemory,
    /// Shared memory, where the kernel refuses `process_vm_readv` and `process_vm_writev`.
    NoProcessVm,
    Tcp,
}

/// Runs `test` on each transport. It must be called once, first, and on the test's own thread.
pub fn on_each_transport(test: impl Fn(Transport)) {
    Transport::ALL.into_iter().for_each(|transport| transport.run(|| test(transport)));
}

impl Transport {
    const ALL: [Self; 3] = [Self::SharedMemory, Self::NoProcessVm, Self::Tcp];

    pub fn current() -> Self {
        let chosen = env::var(CHOSEN).unwrap_or_default();
        Self::ALL.into_iter().find(|it| format!("{it:?}") == chosen).unwrap_or(Self::SharedMemory)
    }

    /// Runs `test` on this transport, as [`on_each_transport`] does.
    pub fn run(self, test: impl FnOnce()) {
        if self == Self::current() {
            assert!(self != Self::NoProcessVm || !has_process_vm());
            return test();
        }
        if env::var_os(CHOSEN).is_some() {
            return;
        }
        let mut command = this_test();
        command.env(CHOSEN, format!("{self:?}")).stdin(Stdio::null());
        if self == Self::Tcp {
            let key: String =
                (0..4).map(|_| format!("{:08x}", Token::random().unwrap().0)).collect();
            command.env("WHARFAGE_LISTEN", "127.0.0.1").env("WHARFAGE_KEY", key);
            command.env("WHARFAGE_TRANSPORT", "tcp");
        }
        // SAFETY: the closure makes only system calls.
        unsafe {
            command.pre_exec(move || {
                set_parent_process_death_signal(Some(Signal::KILL))?;
                if self == Self::NoProcessVm { forbid_process_vm() } else { Ok(()) }
            })
        };
        let output = command.output().unwrap();
        let [report, errors] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        let passed = output.status.success() && report.contains(" 1 passed");
        assert!(passed, "on {self:?}, {}:\n{errors}", output.status);
    }
}

fn has_process_vm() -> bool {
    let none = std::ptr::null();
    // SAFETY: it names no memory.
    unsafe { libc::process_vm_readv(libc::getpid(), none, 0, none, 0, 0) == 0 }
}

/// For this process and all that it starts, as a container's profile does.
fn forbid_process_vm() -> io::Result<()> {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k: u32, jt| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_process_vm_readv as u32, 2),
        step(BPF_JMP | BPF_JEQ, libc::SYS_process_vm_writev as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true)?;
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the program is valid, and the kernel copies it.
    match unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &program) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
