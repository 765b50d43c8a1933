use wharfage::RxQueue;

fn keep_a_burst(queue: &mut RxQueue) -> usize {
    let burst = queue.recv().unwrap().unwrap();
    queue.try_recv().unwrap();
    burst.len()
}

fn keep_a_frame(queue: &mut RxQueue) -> u8 {
    let data = queue.recv().unwrap().unwrap().iter().next().unwrap().data;
    queue.try_recv().unwrap();
    data[0]
}

fn main() {}
