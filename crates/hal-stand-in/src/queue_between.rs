//! Queues between devices, and the event subscriptions that they need.

use crate::queue::{Key, MANAGE, Queue};
use crate::state::World;
use crate::sys::*;
use crate::{Code, Outcome, array_text, pid, require, world};

/// What an importer can have waiting to be sent.
const PROXY_CAPACITY: usize = 8;

pub struct Link {
    peer: u32,
    name: String,
    pub other_end: Option<Key>,
}

impl Link {
    fn new(share: &shareQueInfo, other_end: Option<Key>) -> Self {
        Self { peer: share.peerDevId, name: array_text(&share.shareQueName), other_end }
    }

    fn is(&self, peer: u32, share: &shareQueInfo) -> bool {
        self.peer == peer && self.name == array_text(&share.shareQueName)
    }
}

impl World {
    fn is_on_ub(&self) -> Outcome {
        let on_ub = self.setting("link") == HOST_DEVICE_CONNECT_TYPE_UB.into();
        require(on_ub, Code::DRV_ERROR_NOT_SUPPORT)
    }

    /// Whether an mbuf may enter this queue, if it is an imported one.
    pub fn may_send(&self, key: Key, mbuf: usize) -> Outcome {
        let queue = &self.queues[&key];
        let Some(link) = &queue.import else { return Ok(()) };
        let is_subscribed = queue.subscriptions.contains(&QUEUE_EVENT_TYPE::QUEUE_F2NF_EVENT.0);
        require(is_subscribed && queue.attached.contains(&pid()), Code::DRV_ERROR_UNINIT)?;
        require(!self.is_chain(mbuf), Code::DRV_ERROR_PARA_ERROR)?;
        let is_up = self.setting("link_down") == 0 && link.other_end.is_some();
        require(is_up, Code::DRV_ERROR_TRANS_LINK_ABNORMAL)?;
        let peer_is_ready = !self.queues[&link.other_end.unwrap()].attached.is_empty();
        require(peer_is_ready, Code::DRV_ERROR_RESUME)
    }

    /// Moves the items of imported queues to their exporters, as far as those have room.
    pub fn send_imported(&mut self) {
        let links: Vec<_> = (self.queues.iter())
            .filter_map(|(&key, queue)| Some((key, queue.import.as_ref()?.other_end?)))
            .collect();
        for (proxy, exporter) in links {
            while !self.queues[&exporter].is_full()
                && let Some((_, item)) = self.queues.get_mut(&proxy).unwrap().items.pop_front()
            {
                self.push(exporter, item).unwrap();
            }
        }
    }

    /// Ends the sending to an exporter.
    pub fn cut_off(&mut self, exporter: Key) {
        let imports = self.queues.values_mut().filter_map(|queue| queue.import.as_mut());
        imports.for_each(|link| _ = link.other_end.take_if(|end| *end == exporter));
    }
}

hal! {
    fn halQueueExport(device: u32, id: u32, share: *mut shareQueInfo) {
        let mut world = world();
        world.is_on_ub()?;
        let queue = world.queue((device, id), MANAGE)?;
        require(queue.export.is_none() && !queue.used, Code::DRV_ERROR_NOT_SUPPORT)?;
        queue.export = Some(Link::new(&*share, None));
        Ok(())
    }

    fn halQueueUnexport(device: u32, id: u32, share: *mut shareQueInfo) {
        let (mut world, share) = (world(), &*share);
        let export = &mut world.queue((device, id), MANAGE)?.export;
        if export.take_if(|link| link.is(share.peerDevId, share)).is_none() {
            return Err(world.misuse(format!("unexported queue {id}, which is not so exported")));
        }
        world.cut_off((device, id));
        Ok(())
    }

    fn halQueueImport(device: u32, share: *mut shareQueInfo, out: *mut u32) {
        let (mut world, share) = (world(), &*share);
        world.is_on_ub()?;
        world.queues_are_ready(device)?;
        let offers = |(key, queue): &(&Key, &Queue)| {
            key.0 == share.peerDevId && queue.export.as_ref().is_some_and(|it| it.is(device, share))
        };
        let (&exporter, queue) = world.queues.iter().find(offers).ok_or(Code::DRV_ERROR_RESUME)?;
        require(queue.export.as_ref().unwrap().other_end.is_none(), Code::DRV_ERROR_REPEATED_INIT)?;
        let import = Some(Link::new(share, Some(exporter)));
        let proxy = Queue { capacity: PROXY_CAPACITY, import, ..Default::default() };
        *out = world.add_queue(device, true, proxy)?;
        let export = world.queues.get_mut(&exporter).unwrap().export.as_mut().unwrap();
        export.other_end = Some((device, *out));
        Ok(())
    }

    fn halQueueUnimport(device: u32, id: u32, share: *mut shareQueInfo) {
        let (mut world, share) = (world(), &*share);
        let import = &world.queue((device, id), MANAGE)?.import;
        if !import.as_ref().is_some_and(|link| link.is(share.peerDevId, share)) {
            return Err(world.misuse(format!("unimported queue {id}, which is not so imported")));
        }
        world.remove_queue((device, id));
        Ok(())
    }

    fn halEschedAttachDevice(device: u32) {
        let mut world = world();
        world.is_open(device)?;
        require(world.process().schedulers.insert(device), Code::DRV_ERROR_PROCESS_REPEAT_ADD)
    }

    fn halEschedCreateGrpEx(device: u32, wanted: *mut esched_grp_para, out: *mut u32) {
        let mut world = world();
        let process = world.process();
        require(process.schedulers.contains(&device), Code::DRV_ERROR_NO_PROCESS)?;
        require((1..=1024).contains(&(*wanted).threadNum), Code::DRV_ERROR_PARA_ERROR)?;
        require(process.event_groups < 32, Code::DRV_ERROR_NO_RESOURCES)?;
        *out = 32 + process.event_groups;
        process.event_groups += 1;
        Ok(())
    }

    fn halQueueSubEvent(request: *mut QueueSubPara) {
        let (mut world, request) = (world(), &mut *request);
        let queue = world.queue((request.devId, request.qid), 0)?;
        // The driver leaves its own id for the queue there.
        request.qid %= 4096;
        require(queue.subscriptions.insert(request.eventType.0), Code::DRV_ERROR_REPEATED_SUBSCRIBED)
    }

    fn halQueueUnsubEvent(request: *mut QueueUnsubPara) {
        let (mut world, request) = (world(), &mut *request);
        let queue = world.queue((request.devId, request.qid), 0)?;
        request.qid %= 4096;
        require(queue.subscriptions.remove(&request.eventType.0), Code::DRV_ERROR_NOT_EXIST)
    }
}
