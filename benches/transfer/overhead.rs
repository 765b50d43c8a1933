//! What the safe calls cost over the C calls that they make: the same 8-byte requests, on the same
//! device, in alternating rounds. The C side builds its request once and checks nothing.

#![expect(unsafe_code, reason = "the C calls are what is compared with")]

use std::hint::black_box;
use std::ptr::null_mut;
use std::time::Instant;

use serde_json::{Value, json};
use wharfage::sys::urma::*;
use wharfage::urma::{
    Access, Context, Error, Jetty, QueueOptions, Refused, RemoteJetty, RemoteSegment, Request,
    Segment,
};

use crate::Result;
use crate::messages::pattern;
use crate::session::PATIENCE;

const SIZE: usize = 4096;
const LEN: usize = 8;
const REQUESTS: usize = 1 << 18;
const ROUNDS: usize = 41;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Write,
    InlineWrite,
    Read,
}

struct Rig {
    safe: Jetty,
    raw: Jetty,
    target: RemoteJetty,
    local: Segment,
    exposed: Segment,
    remote: RemoteSegment,
    bytes: Vec<u8>,
    depth: usize,
}

fn offset(index: usize) -> usize {
    index * LEN % SIZE
}

impl Rig {
    #[inline(always)]
    fn post(
        &mut self,
        kind: Kind,
        index: usize,
        signalled: bool,
    ) -> std::result::Result<(), Refused> {
        let (at, target, remote) = (offset(index), &self.target, &self.remote);
        let request = match kind {
            Kind::Write => Request::write(target, self.local.range(at..at + LEN), remote, at),
            Kind::InlineWrite => Request::write(target, &self.bytes[at..][..LEN], remote, at),
            Kind::Read => Request::read(target, self.local.range(at..at + LEN), remote, at),
        };
        let request = request.tag(index as u64);
        self.safe.post(if signalled { request } else { request.unsignalled() })
    }

    /// Unsignalled requests, as fast as the queue takes them.
    #[inline(always)]
    fn stream(&mut self, kind: Kind) -> Result {
        let mut index = 0;
        while index < REQUESTS - 1 {
            match self.post(kind, index, false) {
                Ok(()) => index += 1,
                Err(Refused { error: Error::Full, .. }) => self.poll_silent()?,
                Err(refused) => return Err(refused.into()),
            }
        }
        while let Err(Refused { error: Error::Full, .. }) = self.post(kind, index, true) {
            self.poll_silent()?;
        }
        Ok(self.safe.wait_send(PATIENCE)?.check()?)
    }

    fn poll_silent(&mut self) -> Result {
        Ok(self.safe.poll_send()?.map_or(Ok(()), |failed| failed.check())?)
    }

    /// Each request is posted, and polled for.
    #[inline(always)]
    fn one_by_one(&mut self, kind: Kind) -> Result {
        for index in 0..REQUESTS {
            self.post(kind, index, true)?;
            loop {
                if let Some(done) = self.safe.poll_send()? {
                    done.check()?;
                    break;
                }
            }
        }
        Ok(())
    }

    /// At most `window` requests are in flight, and every half of that is signalled.
    #[inline(never)]
    fn through_c(&mut self, kind: Kind, window: usize) -> Result {
        let api = self.raw.send_jfc().jfce().context().device().api();
        let (jetty, jfc) = (self.raw.as_raw(), self.raw.send_jfc().as_raw());
        let (here, tseg, flags) = match kind {
            Kind::InlineWrite => (self.bytes.as_ptr(), null_mut(), wr_flag::INLINE),
            _ => (self.local.as_ptr().cast_const(), self.local.as_raw(), 0),
        };
        let (here, there) = (here as u64, self.exposed.as_ptr() as u64);
        let flags = flags | urma_place_order::URMA_RELAX_ORDER.0;
        let sge = |tseg| urma_sge_t { len: LEN as u32, tseg, ..Default::default() };
        let (mut local, mut remote) = (sge(tseg), sge(self.remote.as_raw()));
        let (local, remote) = (&raw mut local, &raw mut remote);
        let list = |sge| urma_sg_t { sge, num_sge: 1 };
        let mut wr = urma_jfs_wr_t { tjetty: self.target.as_raw(), ..Default::default() };
        let (opcode, src, dst) = match kind {
            Kind::Read => (urma_opcode::URMA_OPC_READ, list(remote), list(local)),
            _ => (urma_opcode::URMA_OPC_WRITE, list(local), list(remote)),
        };
        (wr.opcode, wr.__bindgen_anon_1.rw) =
            (opcode, urma_rw_wr_t { src, dst, ..Default::default() });
        let (mut records, mut retired, mut bad) = ([urma_cr_t::default(); 16], 0, null_mut());
        let interval_mask = (window / 2).max(1) - 1;
        // SAFETY: the handles are live, the ranges are inside their segments, and the jetty is used
        // in no other way. Nothing is in flight on return, unless the program is about to end.
        unsafe {
            for posted in 1..=REQUESTS {
                let at = offset(posted - 1) as u64;
                ((*local).addr, (*remote).addr, wr.user_ctx) =
                    (here + at, there + at, posted as u64);
                wr.flag.value =
                    flags | if posted & interval_mask == 0 { wr_flag::SIGNALLED } else { 0 };
                if (api.urma_post_jetty_send_wr)(jetty, &mut wr, &mut bad) != 0 {
                    return Err("the device refused a request".into());
                }
                while posted - retired >= window || (posted == REQUESTS && retired < posted) {
                    let count = (api.urma_poll_jfc)(jfc, 16, records.as_mut_ptr());
                    for record in &records[..usize::try_from(count)?] {
                        if record.status != urma_cr_status::URMA_CR_SUCCESS {
                            return Err("a request failed".into());
                        }
                        retired = record.user_ctx as usize;
                    }
                }
            }
        }
        Ok(())
    }

    /// Nanoseconds per request, once the bytes are found to have arrived.
    fn time(&mut self, kind: Kind, run: impl FnOnce(&mut Self) -> Result) -> Result<f64> {
        let (from, to) = if kind == Kind::Read {
            (&self.exposed, &self.local)
        } else {
            (&self.local, &self.exposed)
        };
        let (to, mut arrived) = (to.clone(), vec![0; SIZE]);
        from.write(0, &self.bytes)?;
        to.write(0, &arrived)?;
        let start = Instant::now();
        run(black_box(self))?;
        let time = start.elapsed();
        to.read(0, &mut arrived)?;
        if arrived != self.bytes {
            return Err("the bytes that arrived are not those that were sent".into());
        }
        Ok(time.as_secs_f64() * 1e9 / REQUESTS as f64)
    }
}

/// Prints a line for each kind of request, and returns the same.
pub fn compare(context: &Context) -> Result<Value> {
    let (peer, exposed) = (Jetty::new(context)?, Segment::new(context, SIZE, Access::ReadWrite)?);
    let mut rig = Rig {
        safe: Jetty::new(context)?,
        raw: Jetty::new(context)?,
        target: context.import_jetty(&peer.descriptor())?,
        local: Segment::new(context, SIZE, Access::Local)?,
        remote: context.import_segment(&exposed.descriptor())?,
        exposed,
        bytes: pattern(SIZE),
        depth: 1 << QueueOptions::new(context).send_depth.ilog2(),
    };
    type Safe = fn(&mut Rig) -> Result;
    let cases: [(&str, Kind, usize, Safe); 4] = [
        ("post WRITE", Kind::Write, rig.depth, |rig| rig.stream(Kind::Write)),
        ("post inline WRITE", Kind::InlineWrite, rig.depth, |rig| rig.stream(Kind::InlineWrite)),
        ("post READ", Kind::Read, rig.depth, |rig| rig.stream(Kind::Read)),
        ("post and poll READ", Kind::Read, 1, |rig| rig.one_by_one(Kind::Read)),
    ];
    let mut results = Vec::new();
    for (name, kind, window, safe) in cases {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            times[0].push(rig.time(kind, |rig| rig.through_c(kind, window))?);
            times[1].push(rig.time(kind, safe)?);
        }
        let [raw, safe] = times.map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[ROUNDS / 2]
        });
        println!("{name:<20} C {raw:>7.2} ns   safe {safe:>7.2} ns   {:>+6.2} ns", safe - raw);
        results.push(json!({"test": name, "raw_ns": raw, "safe_ns": safe}));
    }
    Ok(json!({"results": results, "device": context.device().name()}))
}
