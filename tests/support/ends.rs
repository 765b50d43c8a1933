//! Two jetties that can reach each other, and the devices to try them on.

use wharfage::urma::*;

use super::{Awkward, Ledger, PATIENCE, on_each_transport, pattern};

/// Runs `test` [on each device](on_each_device), [on each transport](on_each_transport).
pub fn everywhere(test: impl Fn(&Device)) {
    on_each_transport(|_| on_each_device(&test));
}

/// Runs `test` on the default device, and on awkward ones of one and two pieces under a ledger.
pub fn on_each_device(test: impl Fn(&Device)) {
    test(&Device::preferred().unwrap());
    for seed in 0..2 {
        let ledger = Ledger::over(&Awkward::new(seed).device);
        test(&ledger.device);
        ledger.assert_clean();
    }
}

/// A jetty with its own Jfce, and the default settings but for `change`.
pub fn jetty_with(context: &Context, change: impl FnOnce(&mut QueueOptions)) -> Jetty {
    let mut config = QueueOptions::new(context);
    // On a busy machine a live peer can be silent for longer than the default.
    config.timeout = PATIENCE * 2;
    change(&mut config);
    Jetty::with_options(&Jfce::new(context).unwrap(), &config).unwrap()
}

/// A copy of part of a segment.
pub fn bytes_of(segment: &Segment, offset: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    segment.read(offset, &mut bytes).unwrap();
    bytes
}

/// A jetty in a context of its own, with buffers and a segment that peers may use.
pub struct End {
    pub context: Context,
    pub jetty: Jetty,
    pub pool: BufferPool,
    pub segment: Segment,
}

impl End {
    pub const BUFFERS: usize = 64;
    /// Within every awkward device's limits.
    pub const CAPACITY: usize = 1000;
    pub const SEGMENT: usize = 16 << 10;

    pub fn new(device: &Device) -> Self {
        Self::with(device, |_| {})
    }

    /// An end whose jetty has other settings.
    pub fn with(device: &Device, change: impl FnOnce(&mut QueueOptions)) -> Self {
        let context = device.open().unwrap();
        Self {
            jetty: jetty_with(&context, change),
            pool: BufferPool::new(&context, Self::BUFFERS, Self::CAPACITY).unwrap(),
            segment: Segment::new(&context, Self::SEGMENT, Access::Atomic).unwrap(),
            context,
        }
    }

    /// A buffer that holds `pattern(seed, len)`.
    pub fn buffer(&self, seed: u64, len: usize) -> Buffer {
        let mut buffer = self.pool.take().unwrap();
        buffer.assign(&pattern(seed, len)).unwrap();
        buffer
    }

    pub fn post_recv(&mut self, tag: u64) {
        self.jetty.post_recv(tag, self.pool.take().unwrap()).unwrap();
    }

    /// Posts a request and waits for its completion.
    #[track_caller]
    pub fn complete(&mut self, request: Request<'_>) -> Completion {
        self.jetty.post(request).unwrap();
        self.sent()
    }

    #[track_caller]
    pub fn sent(&mut self) -> Completion {
        self.jetty.wait_send(PATIENCE).unwrap()
    }

    #[track_caller]
    pub fn received(&mut self) -> Completion {
        self.jetty.wait_recv(PATIENCE).unwrap()
    }

    /// A copy of part of its segment.
    pub fn bytes(&self, offset: usize, len: usize) -> Vec<u8> {
        bytes_of(&self.segment, offset, len)
    }
}

/// `near` has imported the jetty and the segment of `far`.
pub struct Pair {
    pub near: End,
    pub far: End,
    pub target: RemoteJetty,
    pub remote: RemoteSegment,
}

impl Pair {
    pub fn new(device: &Device) -> Self {
        Self::with(device, |_| {})
    }

    /// A pair whose jetties have other settings.
    pub fn with(device: &Device, change: impl Fn(&mut QueueOptions)) -> Self {
        let (near, far) = (End::with(device, &change), End::with(device, &change));
        let target = near.context.import_jetty(&far.jetty.descriptor()).unwrap();
        let remote = near.context.import_segment(&far.segment.descriptor()).unwrap();
        Self { near, far, target, remote }
    }
}
