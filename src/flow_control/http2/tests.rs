//! A server that uses [`Receiver`], against a client that sends as fast as flow control allows.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use futures_util::FutureExt;
use h2::SendStream;
use h2::client::{ResponseFuture, SendRequest};
use http::Request;
use http_body_util::BodyExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;

use super::*;
use crate::limits::MemoryBudget;

struct Pair {
    client: SendRequest<Bytes>,
    bodies: mpsc::UnboundedReceiver<Http2Body>,
    monitor: IoMonitor,
    responses: Vec<ResponseFuture>,
}

async fn connect(budget: &MemoryBudget) -> Pair {
    let (near, far) = tokio::io::duplex(1 << 16);
    let (io, monitor) = Http2Io::server(far, budget.clone(), 1 << 10);
    let (accepted, bodies) = mpsc::unbounded_channel();
    let (receiver, rounds) = (Receiver::new(budget.clone()), monitor.clone());
    tokio::spawn(async move {
        let mut builder = h2::server::Builder::new();
        builder.initial_connection_window_size(CONNECTION_WINDOW).max_header_list_size(1 << 10);
        let mut connection = builder.handshake::<_, Bytes>(io).await.unwrap();
        let (_guard, mut unanswered) = (ReceiverGuard(Arc::clone(&receiver)), Vec::new());
        poll_fn(|cx| {
            rounds.begin_round();
            receiver.announce_window(|size| connection.set_initial_window_size(size));
            while let Poll::Ready(next) = connection.poll_accept(cx) {
                let Some(Ok((request, respond))) = next else { return Poll::Ready(()) };
                rounds.note_accepted(respond.stream_id().as_u32());
                let (head, source) = request.into_parts();
                accepted.send(receiver.receive_request(&head.headers, source)).unwrap();
                unanswered.push(respond);
            }
            receiver.collect(cx);
            Poll::Pending
        })
        .await;
    });
    let (client, connection) = h2::client::handshake(near).await.unwrap();
    tokio::spawn(connection);
    Pair { client, bodies, monitor, responses: Vec::new() }
}

impl Pair {
    async fn open(&mut self) -> (SendStream<Bytes>, Http2Body) {
        let request = Request::post("https://a.test/").body(()).unwrap();
        let (response, stream) = self.client.send_request(request, false).unwrap();
        self.responses.push(response);
        (stream, self.bodies.recv().await.unwrap())
    }
}

/// The clock is paused, so this returns when no task can do any more.
async fn settle() {
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
}

#[tokio::test(start_paused = true)]
async fn tiny_frames_are_joined() {
    let mut pair = connect(&MemoryBudget::for_test(1 << 20)).await;
    let (mut stream, mut body) = pair.open().await;
    for number in 0..10_000u32 {
        stream.send_data(number.to_be_bytes().to_vec().into(), number == 9_999).unwrap();
    }
    settle().await;
    let mut chunks = Vec::new();
    while let Some(frame) = body.frame().await {
        chunks.push(frame.unwrap().into_data().unwrap());
    }
    assert_eq!(chunks.len(), 5);
    assert_eq!(chunks.concat(), (0..10_000u32).flat_map(u32::to_be_bytes).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn unread_streams_borrow_no_more_than_the_budget_and_delay_no_other_stream() {
    let budget = MemoryBudget::for_test(32 << 20);
    let mut pair = connect(&budget).await;
    let (mut streams, data) = (Vec::new(), Bytes::from(vec![7; 3 << 20]));
    for _ in 0..6 {
        let (mut stream, body) = pair.open().await;
        settle().await;
        stream.send_data(data.clone(), true).unwrap();
        settle().await;
        streams.push(body);
    }
    let windows: Vec<_> = streams.iter().map(|body| (body.window() + 1) >> 10).collect();
    assert_eq!(windows, [1024, 1024, 64, 64, 64, 64]);
    let [overrun, borrowed] = budget.used();
    assert!(overrun < 16 && borrowed == 2 * (960 << 10), "{overrun} {borrowed}");
    for body in streams.into_iter().rev() {
        assert_eq!(body.collect().await.unwrap().to_bytes(), data);
    }
    assert_eq!(budget.used(), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_stream_borrows_nothing() {
    let budget = MemoryBudget::for_test(32 << 20);
    let mut pair = connect(&budget).await;
    let (mut stream, _body) = pair.open().await;
    stream.send_data(vec![0; 20_000].into(), false).unwrap();
    settle().await;
    assert_eq!(budget.used(), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_h2_rejects_is_counted_once() {
    let mut pair = connect(&MemoryBudget::for_test(1 << 20)).await;
    let _first = pair.open().await;
    let request = Request::get("https://a.test/").header("content-length", "5").body(()).unwrap();
    let (response, _) = pair.client.send_request(request, true).unwrap();
    assert!(response.await.is_err());
    let _last = pair.open().await;
    assert_eq!([pair.monitor.take_rejected(), pair.monitor.take_unaccepted()], [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_reset_follows_the_data_and_is_never_a_clean_end() {
    let mut pair = connect(&MemoryBudget::for_test(1 << 20)).await;
    let (mut stream, mut body) = pair.open().await;
    stream.send_data("part".into(), false).unwrap();
    settle().await;
    stream.send_reset(h2::Reason::CANCEL);
    assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "part");
    for _ in 0..2 {
        assert!(body.frame().await.unwrap().is_err());
    }
}

#[tokio::test]
async fn small_writes_after_the_first_of_a_round_go_out_together_and_in_order() {
    let (budget, mut sent) = (MemoryBudget::for_test(16 << 20), Vec::new());
    let (near, mut far) = tokio::io::duplex(1 << 16);
    let (mut io, monitor) = Http2Io::client(near, budget.clone(), 1 << 10);
    let mut take_sent = || {
        let _ = far.read_buf(&mut sent).now_or_never();
        String::from_utf8(std::mem::replace(&mut sent, Vec::with_capacity(1 << 16))).unwrap()
    };
    let send = async |io: &mut Http2Io<_>, text: &str| {
        io.write_all(text.as_bytes()).await.unwrap();
        io.flush().await.unwrap();
    };
    for text in ["a", "b", "c"] {
        send(&mut io, text).await;
    }
    assert_eq!((take_sent(), budget.used()), ("a".into(), [0, 16 << 10]));
    monitor.begin_round();
    io.flush().await.unwrap();
    assert_eq!((take_sent(), budget.used()), ("bc".into(), [0, 0]));

    let large = "e".repeat(5000);
    for text in ["d", &large, "f"] {
        send(&mut io, text).await;
    }
    assert_eq!(take_sent(), format!("d{large}"));
    io.shutdown().await.unwrap();
    assert_eq!(take_sent(), "f");
}
