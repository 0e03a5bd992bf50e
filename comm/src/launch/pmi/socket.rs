//! PMI-1's wire protocol. Each request and each reply is a line of `key=value` words, of which the first is `cmd`.
#![forbid(unsafe_code)]

use std::fmt::Display;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use super::store::{Connection, Store};
use crate::{Error, Rank, system};

const LONGEST_LINE: u64 = 4096;
/// How long an exiting process waits for the launcher's last word.
const LEAVING: Duration = Duration::from_secs(2);

struct Client {
    /// An inherited socket may be a Unix one. It takes the same calls, and a `TcpStream` never raises `SIGPIPE`.
    stream: BufReader<TcpStream>,
    /// The name of the job's store.
    store: String,
}

fn failure(action: &'static str, cause: impl Display) -> Error {
    Error::Pmi { action, cause: cause.to_string() }
}

fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_ascii_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
}

pub(super) fn inherit(descriptor: RawFd, rank: Rank, size: u32) -> Result<Connection, Error> {
    let socket = system::copy_of_socket(descriptor).map_err(|cause| {
        failure(
            "start",
            format!("PMI_FD is {descriptor}, which this process has not inherited ({cause})"),
        )
    })?;
    Client::new(socket.into()).start(rank, size).map_err(|error| match error {
        Error::Pmi { action, cause } => {
            failure(action, format!("{cause}; a rank's connection serves one client, and MPI or an earlier program may have had it"))
        }
        other => other,
    })
}

pub(super) fn dial(address: &str, id: &str) -> Result<Connection, Error> {
    let stream = TcpStream::connect(address)
        .map_err(|cause| failure("start", format!("PMI_PORT is {address}: {cause}")))?;
    let mut client = Client::new(stream);
    client.ask("start", &format!("initack pmiid={id}"), "initack")?;
    let settings = [(); 3].map(|()| client.hear("start", "set"));
    let settings = settings.into_iter().collect::<Result<String, _>>()?;
    let number = |key| field(&settings, key)?.parse().ok();
    let place = number("rank").zip(number("size"));
    let (rank, size) =
        place.ok_or_else(|| failure("start", "the launcher gives no rank and size"))?;
    client.start(rank, size)
}

impl Client {
    fn new(stream: TcpStream) -> Self {
        Self { stream: BufReader::new(stream), store: String::new() }
    }

    fn start(mut self, rank: Rank, size: u32) -> Result<Connection, Error> {
        self.ask("start", "init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        let reply = self.ask("start", "get_my_kvsname", "my_kvsname")?;
        self.store = field(&reply, "kvsname").unwrap_or_default().into();
        let socket = Some(self.stream.get_ref().as_raw_fd());
        Ok(Connection { store: Box::new(self), rank, size, socket })
    }

    /// Sends a request that is to do `action`, and gives the reply, whose command must be `expected`.
    fn ask(
        &mut self,
        action: &'static str,
        request: &str,
        expected: &str,
    ) -> Result<String, Error> {
        let line = format!("cmd={request}\n");
        self.stream.get_mut().write_all(line.as_bytes()).map_err(|cause| failure(action, cause))?;
        self.hear(action, expected)
    }

    fn hear(&mut self, action: &'static str, expected: &str) -> Result<String, Error> {
        let mut line = String::new();
        let read = self.stream.by_ref().take(LONGEST_LINE).read_line(&mut line);
        if read.map_err(|cause| failure(action, cause))? == 0 {
            return Err(failure(action, "the launcher has hung up"));
        }
        if field(&line, "cmd") != Some(expected)
            || field(&line, "rc").is_some_and(|code| code != "0")
        {
            return Err(failure(
                action,
                format!("the launcher has answered {:?}", line.trim_end()),
            ));
        }
        Ok(line)
    }
}

impl Store for Client {
    fn put(&mut self, key: &str, value: &str) -> Result<(), Error> {
        let request = format!("put kvsname={} key={key} value={value}", self.store);
        self.ask("take our address", &request, "put_result").map(drop)
    }

    fn barrier(&mut self) -> Result<(), Error> {
        self.ask("gather the ranks", "barrier_in", "barrier_out").map(drop)
    }

    fn get(&mut self, peer: Rank, key: &str) -> Result<String, Error> {
        let request = format!("get kvsname={} key={key}", self.store);
        let reply = self.ask("get a rank's address", &request, "get_result")?;
        field(&reply, "value").map(String::from).ok_or(Error::DamagedAddress { peer })
    }

    fn leave(&mut self) {
        _ = self.stream.get_ref().set_read_timeout(Some(LEAVING));
        _ = self.ask("leave", "finalize", "finalize_ack");
    }
}
