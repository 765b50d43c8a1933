//! Verifies the UDP checksums of the matching frames on a GPU.

pub use verifier::Verifier;

/// What the GPU found.
pub struct Verified {
    pub gpu: String,
    /// How many frames are in each class.
    pub checksums: [(&'static str, u64); 4],
}

#[cfg(feature = "cuda")]
mod verifier {
    use wharfage::Wait;
    use wharfage::gpu::{self, Checksums, Feeder, Gpu, Receiver, UdpChecksums};
    use wharfage::packet::{Burst, Counters};

    use super::Verified;
    use crate::Result;

    pub struct Verifier {
        name: String,
        /// Or why it has failed.
        feeder: gpu::Result<Feeder>,
        receiver: Receiver<UdpChecksums>,
    }

    impl Verifier {
        pub fn start() -> Result<Self> {
            let gpu = Gpu::open(0)?;
            let (receiver, mut feeders) = Receiver::fed(&gpu, 1, UdpChecksums)?;
            Ok(Self { name: gpu.info().name.clone(), feeder: Ok(feeders.remove(0)), receiver })
        }

        /// Returns `false` once the GPU has failed. `finish` says why.
        pub fn send(&mut self, burst: Burst<'_>) -> bool {
            if let Ok(feeder) = &mut self.feeder
                && let Err(cause) = feeder.send(burst)
            {
                self.feeder = Err(cause);
            }
            self.feeder.is_ok()
        }

        pub fn finish(self, sent: Counters) -> Result<Verified> {
            drop(self.feeder?);
            let (seen, _) = self.receiver.finish(Wait::Forever)?;
            if (seen.frames, seen.bytes) != (sent.frames, sent.bytes) {
                let (seen, sent) = (seen.frames, sent.frames);
                return Err(format!(
                    "check failed: the GPU saw other bytes, in {seen} frames of {sent}"
                )
                .into());
            }
            let Checksums { good, bad, absent, unchecked } = seen.handler;
            let checksums =
                [("good", good), ("bad", bad), ("absent", absent), ("unchecked", unchecked)];
            Ok(Verified { gpu: self.name, checksums })
        }
    }
}

#[cfg(not(feature = "cuda"))]
mod verifier {
    use wharfage::packet::{Burst, Counters};

    use super::Verified;
    use crate::Result;

    pub enum Verifier {}

    impl Verifier {
        pub fn start() -> Result<Self> {
            Err("--gpu needs a build with `--features cuda`".into())
        }

        pub fn send(&mut self, _: Burst<'_>) -> bool {
            match *self {}
        }

        pub fn finish(self, _: Counters) -> Result<Verified> {
            match self {}
        }
    }
}
