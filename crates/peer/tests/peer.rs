//! Two ports on loopback, and strangers between them.

#![allow(clippy::unwrap_used)]

use std::sync::Arc;

use millrace_metadata::{ClusterId, DirectoryId};
use millrace_peer::{
    Client, Cluster, Contact, Identity, Lineage, PeerError, Peers, Service, Tcp, serve,
};
use millrace_settings::{Address, ClusterSettings, Settings};
use millrace_wire::NodeId;
use rand::SeedableRng;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use uuid::Uuid;

const GREETING_BYTES: usize = 40;

fn settings(secrets: &str) -> ClusterSettings {
    let secret = (!secrets.is_empty()).then_some(("cluster.secret", secrets));
    let mut settings = Settings::load(secret).unwrap().0.cluster;
    settings.listener.bind.port = 0;
    settings
}

async fn bind(settings: &ClusterSettings) -> std::io::Result<Peers> {
    Peers::bind(Arc::new(Tcp), settings, SeedableRng::seed_from_u64(0)).await
}

async fn member(id: i32, cluster: Cluster, secrets: &str) -> (Peers, Contact) {
    let peers = bind(&settings(secrets)).await.unwrap();
    let directory = DirectoryId(Uuid::from_u128(id as u128));
    let contact = Contact { node: NodeId(id), directory, address: peers.advertised().clone() };
    peers.identify(Identity { cluster, contact: contact.clone() });
    (peers, contact)
}

async fn node(id: i32, secrets: &str) -> (Peers, Contact) {
    member(id, Cluster::default(), secrets).await
}

async fn failure(from: &Peers, to: &Contact) -> Option<PeerError> {
    from.connect(to, Service::Quorum).await.err()
}

fn greeting(oldest: u8, newest: u8) -> Vec<u8> {
    [&b"MLRC"[..], &[0, oldest, 0, newest], &[7; 32]].concat()
}

/// All that the port says to `bytes`, up to closing the connection.
async fn answer_to(peers: &Peers, bytes: &[u8]) -> Vec<u8> {
    let (mut stream, mut answer) = (TcpStream::connect(peers.bound()).await.unwrap(), Vec::new());
    stream.write_all(bytes).await.unwrap();
    // Bytes that were never read make the close a reset.
    let _ = stream.read_to_end(&mut answer).await;
    answer
}

async fn mock() -> (TcpListener, Address) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = Address::parse(&listener.local_addr().unwrap().to_string()).unwrap();
    (listener, address)
}

#[tokio::test]
async fn each_service_gets_its_own_connections_and_knows_who_calls() {
    let ((a, caller), (b, callee)) = (node(1, "s").await, node(2, "s").await);
    let _untaken = a.connect(&callee, Service::Replication).await.unwrap();
    let incoming = b.incoming(Service::Operations);
    let server = tokio::spawn(async move {
        let (from, stream) = incoming.accept().await;
        serve(stream, async |number: u32| number + 1).await;
        from
    });
    let mut client = Client::<u32, u32>::new(&a, Service::Operations);
    for number in 0..3 {
        assert_eq!(client.call(&callee, &number).await.unwrap(), number + 1);
    }
    drop(client);
    assert_eq!(server.await.unwrap(), caller);
}

#[tokio::test]
async fn two_nodes_connect_exactly_if_they_share_a_secret_or_have_none() {
    for (first, second, connect) in [
        ("", "", true),
        ("old", "old,new", true),
        ("new", "old,new", true),
        ("1,2,3,4,5,6,7,8", "8,9", true),
        ("old", "new", false),
        ("", "old", false),
    ] {
        let ((a, first_at), (b, second_at)) = (node(1, first).await, node(2, second).await);
        for failure in [failure(&a, &second_at).await, failure(&b, &first_at).await] {
            assert!(matches!((&failure, connect), (None, true) | (Some(PeerError::Secret), false)));
        }
    }
}

#[tokio::test]
async fn a_callee_that_echoes_the_callers_proof_is_not_believed() {
    let ((a, _), (listener, address)) = (node(1, "s").await, mock().await);
    tokio::spawn(async move {
        let (mut from, mut to) = listener.accept().await?.0.into_split();
        tokio::io::copy(&mut from, &mut to).await
    });
    assert!(matches!(a.dial(&address, Service::Quorum).await, Err(PeerError::Secret)));
}

#[tokio::test]
async fn a_recorded_handshake_is_of_no_use_again_and_holds_no_secret() {
    let secret = "correct horse battery";
    let ((a, _), (b, _)) = (node(1, secret).await, node(2, secret).await);
    let ((listener, address), target) = (mock().await, b.bound());
    let relay = tokio::spawn(async move {
        let (mut caller, mut back) = listener.accept().await.unwrap().0.into_split();
        let (mut callee, mut forth) = TcpStream::connect(target).await.unwrap().into_split();
        tokio::spawn(async move { tokio::io::copy(&mut callee, &mut back).await });
        let mut recording = Vec::new();
        while let Ok(byte) = caller.read_u8().await {
            recording.push(byte);
            forth.write_u8(byte).await.unwrap();
        }
        recording
    });
    drop(a.dial(&address, Service::Quorum).await.unwrap());
    let recording = relay.await.unwrap();
    assert!(!recording.windows(secret.len()).any(|bytes| bytes == secret.as_bytes()));
    let no_introduction_and_no_proof = [0, 0, 0, 2, 0, 0];
    assert_eq!(answer_to(&b, &recording).await[GREETING_BYTES..], no_introduction_and_no_proof);
}

#[tokio::test]
async fn a_stranger_gets_only_the_greeting_and_cannot_send_a_large_frame() {
    let (peers, _) = node(1, "s").await;
    let large = [greeting(1, 1), 1025_u32.to_be_bytes().into(), vec![0; 1025]].concat();
    for bytes in [b"GET / HTTP/1.1\r\n\r\n".to_vec(), greeting(2, 3), large] {
        assert!(answer_to(&peers, &bytes).await.len() <= GREETING_BYTES);
    }
}

#[tokio::test]
async fn another_protocol_or_version_is_named() {
    let (peers, _) = node(1, "").await;
    for (said, words) in [(b"HTTP/1.1 400".to_vec(), "does not speak"), (greeting(2, 3), "2 to 3")]
    {
        let (listener, address) = mock().await;
        let answer = async {
            let mut stream = listener.accept().await.unwrap().0;
            stream.write_all(&said).await.unwrap();
            stream
        };
        let (dialled, _stream) = tokio::join!(peers.dial(&address, Service::Admission), answer);
        assert!(dialled.err().unwrap().to_string().contains(words));
    }
}

#[tokio::test]
async fn a_silent_stranger_is_dropped_at_a_deadline() {
    let (peers, _) = node(1, "s").await;
    let mut stream = TcpStream::connect(peers.bound()).await.unwrap();
    stream.read_exact(&mut [0; GREETING_BYTES]).await.unwrap();
    tokio::time::pause();
    assert_eq!(stream.read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test]
async fn silent_strangers_do_not_lock_a_member_out() {
    let ((a, _), (b, callee)) = (node(1, "s").await, node(2, "s").await);
    let mut strangers = Vec::new();
    for _ in 0..100 {
        strangers.push(TcpStream::connect(b.bound()).await.unwrap());
    }
    assert!(failure(&a, &callee).await.is_none());
}

#[tokio::test]
async fn only_admission_is_open_to_another_cluster_or_lineage_or_none() {
    let other = Cluster { id: ClusterId(Uuid::max()), ..Cluster::default() };
    let later =
        Cluster { lineage: Lineage { recoveries: 1, ..Lineage::default() }, ..Cluster::default() };
    let ((own, contact), empty) = (node(1, "s").await, bind(&settings("s")).await.unwrap());
    let ((stranger, _), (successor, _)) =
        (member(2, other, "s").await, member(3, later, "s").await);

    assert!(matches!(failure(&empty, &contact).await, Some(PeerError::NoCluster)));
    assert!(matches!(failure(&stranger, &contact).await, Some(PeerError::OtherCluster(_))));
    assert!(own.successor().borrow().is_none());
    assert!(matches!(failure(&successor, &contact).await, Some(PeerError::OtherLineage)));
    assert_eq!(own.successor().borrow().as_ref().unwrap().cluster, later);
    assert!(successor.successor().borrow().is_none());
    for outsider in [&empty, &stranger, &successor] {
        assert!(outsider.connect(&contact, Service::Admission).await.is_ok());
    }

    let (insider, inside) = node(4, "s").await;
    let _stream = insider.connect(&contact, Service::Quorum).await.unwrap();
    assert_eq!(own.incoming(Service::Quorum).accept().await.0, inside);
}

#[tokio::test]
async fn a_node_is_known_by_its_directory_and_found_where_it_last_called_from() {
    let ((a, a_at), (b, b_at), (_c, c_at)) =
        (node(1, "").await, node(2, "").await, node(3, "").await);
    let stale = Contact { address: c_at.address, ..b_at };
    assert!(matches!(failure(&a, &stale).await, Some(PeerError::OtherNode(NodeId(2)))));
    assert!(failure(&b, &a_at).await.is_none());
    assert!(failure(&a, &stale).await.is_none());
}

#[tokio::test]
async fn only_the_default_port_gives_way_when_it_is_taken() {
    let ((_taken, address), mut settings) = (mock().await, settings(""));
    settings.listener.bind = address.clone();
    assert_ne!(*bind(&settings).await.unwrap().advertised(), address);
    settings.port_is_default = false;
    assert!(bind(&settings).await.is_err());
}
