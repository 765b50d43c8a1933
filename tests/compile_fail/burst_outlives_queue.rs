use wharfage::RxQueue;

fn keep_a_burst(mut queue: RxQueue) -> usize {
    let burst = queue.recv().unwrap().unwrap();
    let _moved = queue;
    burst.len()
}

fn main() {}
