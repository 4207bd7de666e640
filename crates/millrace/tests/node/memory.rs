//! The node's resident memory, which only Linux tells.

use millrace_harness::Node;

pub fn peak_bytes(node: &Node) -> Option<usize> {
    status_bytes(node, "VmHWM:")
}

fn status_bytes(node: &Node, field: &str) -> Option<usize> {
    cfg!(target_os = "linux").then(|| {
        let status = std::fs::read_to_string(format!("/proc/{}/status", node.pid()));
        let status = status.expect("the node runs");
        let mut words = status.split_whitespace().skip_while(|&word| word != field);
        words.nth(1).and_then(|kib| kib.parse::<usize>().ok()).expect("the node runs") << 10
    })
}

#[cfg(target_os = "linux")]
#[test]
fn an_idle_node_gives_back_the_memory_that_a_load_took() {
    let node = Node::start(env!("CARGO_BIN_EXE_millrace"), &[]);
    let resident = || status_bytes(&node, "VmRSS:").unwrap();
    let mut client = node.client();
    let topic = client.create_topic("load", 1, &[]);
    let before = resident();
    let batch = millrace_harness::batch_of(&[vec![7; 900 << 10]]);
    for _ in 0..100 {
        assert_eq!(client.offer(&topic, 0, batch.clone()).error_code, 0);
    }
    let taken = peak_bytes(&node).unwrap() - before;
    assert!(taken > 32 << 20, "the load took only {taken} bytes");
    millrace_harness::wait_for(|| resident() < before + taken / 2);
}
