//! What ranks send each other. One macro writes the readers of all of `comm`'s messages, so frames stand for all.

use neardag::Payload;
use neardag::internal::protocol::{AuditEntry, Exchange, Frame, Members, Message, ScopeId};

use crate::Parser;

type Nested = Vec<Vec<String>>;

pub(crate) const PAYLOADS: Parser = Parser {
    name: "payloads",
    samples: || {
        let mut packed = Vec::new();
        Nested::pack(&vec![vec!["né".into(), String::new()], Vec::new()], &mut packed);
        vec![packed]
    },
    accepts: |mut input| Nested::unpack(&mut input).is_some(),
};

/// A series of messages to rank 1 of three. Each comes after a byte for its sender, and one for its length.
pub(crate) const FRAMES: Parser =
    Parser { name: "frames", samples: frames, accepts: accepts_frames };

fn frames() -> Vec<Vec<u8>> {
    let frames = [
        Frame::Data { origin: 0, count: 0, tag: 0, beyond: vec![(2, 0)] },
        Frame::Progress { posted: 1, first: 0, entries: vec![AuditEntry { epoch: 0, hash: 4 }] },
        Frame::Down { epoch: 0 },
    ];
    let id = ScopeId { group: 0, generation: 0 };
    let messages = frames.map(|frame| Message::Scope { id, frame }.encode());
    let series = messages.map(|message| [&[0, message.len() as u8], &message[..]].concat());
    series.iter().cloned().chain([series.concat()]).collect()
}

fn accepts_frames(mut input: &[u8]) -> bool {
    let mut exchange = Exchange::<(), String>::new(1, Members::world(3));
    exchange.handle_receive(1, (0, 0), 0);
    while let [sender, len, rest @ ..] = input {
        let Some((bytes, rest)) = rest.split_at_checked((*len).into()) else { return false };
        let Some(message) = Message::decode(bytes) else { return false };
        assert_eq!(message.encode(), bytes);
        if let Message::Scope { frame, .. } = message {
            exchange.handle_frame(u32::from(sender % 2) * 2, frame, (), (*sender).into());
            while exchange.poll().is_some() {}
        }
        input = rest;
    }
    input.is_empty()
}
