//! Starts the process that loads LiteRT, talks to it, and says how it ended if it does.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::OnceLock;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::protocol::{Message, Reply, Request};
use crate::{Error, Monitor, Result, monitor, text};

/// The hidden command of `tflc` that serves a library.
pub const WORKER_SUBCOMMAND: &str = "litert-worker";

/// A loop in a model may never end, so LiteRT gets this long for each answer.
const TIME_LIMIT: Duration = Duration::from_secs(600);
/// How often a caller that waits for an answer can cancel.
const POLL: Duration = Duration::from_millis(200);
/// A failure quotes this many of LiteRT's last lines, from this many of its last bytes.
const LOG_LINES: usize = 4;
const LOG_BYTES: u64 = 16 << 10;

static WORKER_COMMAND: OnceLock<(OsString, Vec<OsString>)> = OnceLock::new();

/// Says how to start the `tflc` command, which the option `runtime_library` runs as a child process.
///
/// The default is `tflc` on the `PATH`. Only the first call has an effect.
pub fn set_worker_command(program: impl Into<OsString>, arguments: Vec<OsString>) {
    WORKER_COMMAND.get_or_init(|| (program.into(), arguments));
}

pub enum Failure {
    /// What LiteRT did, as the rest of a sentence that has it as its subject.
    Model(String),
    /// The position of the output.
    Undelivered(usize),
    Other(Error),
}

pub struct Worker<'a> {
    child: Child,
    requests: ChildStdin,
    replies: Receiver<Message<Reply>>,
    /// The child's stderr.
    log: File,
    /// How many runs have been answered, and how many samples there are.
    runs: usize,
    samples: usize,
    monitor: &'a dyn Monitor,
}

impl<'a> Worker<'a> {
    /// Returns once the child has loaded the library.
    pub fn start(library: &Path, samples: usize, monitor: &'a dyn Monitor) -> Result<Self> {
        let mut worker = Self::spawn(library, samples, monitor)
            .map_err(|cause| Error::io(format!("cannot start tflc to load LiteRT in: {cause}")))?;
        match worker.receive() {
            Err(Failure::Model(what)) => {
                let cause = format!("loading {} as LiteRT {what}", text::path(library));
                Err(Error::usage(cause).help("the ai-edge-litert wheel has one, as libLiteRt"))
            }
            Err(Failure::Other(error)) => Err(error),
            _ => Ok(worker),
        }
    }

    fn spawn(library: &Path, samples: usize, monitor: &'a dyn Monitor) -> io::Result<Self> {
        let mut command = Command::new("tflc");
        if let Some((program, arguments)) = WORKER_COMMAND.get() {
            command = Command::new(program);
            command.args(arguments);
        }
        let log = tempfile::tempfile()?;
        command.arg(WORKER_SUBCOMMAND).arg(library);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.stderr(log.try_clone()?).spawn()?;
        let requests = child.stdin.take().expect("stdin is piped");
        let stdout = child.stdout.take().expect("stdout is piped");

        let (sender, replies) = mpsc::channel();
        std::thread::spawn(move || {
            let mut stdout = BufReader::new(stdout);
            while let Ok(reply) = Message::read(&mut stdout)
                && sender.send(reply).is_ok()
            {}
        });
        Ok(Self {
            child,
            requests,
            replies,
            log,
            runs: 0,
            samples,
            monitor,
        })
    }

    pub fn ask(&mut self, request: &Message<Request>) -> Result<Message<Reply>, Failure> {
        // Writing fails only if the child has ended, and waiting for the reply then says how.
        let _ = request.write(&mut self.requests);
        self.receive()
    }

    /// Returns the time of the run, and the elements of each output.
    pub fn run(&mut self, request: &Message<Request>) -> Result<(Duration, Vec<Bytes>), Failure> {
        let reply = self.ask(request)?;
        self.runs += 1;
        match reply.header {
            Reply::Ran(time) => Ok((time, reply.blobs)),
            _ => Err(self.failure("gives no outputs")),
        }
    }

    fn receive(&mut self) -> Result<Message<Reply>, Failure> {
        let start = Instant::now();
        while start.elapsed() < TIME_LIMIT {
            let done = self.runs.min(self.samples);
            monitor::advance(self.monitor, "running in LiteRT", done, self.samples)
                .map_err(Failure::Other)?;
            match self.replies.recv_timeout(POLL) {
                Ok(reply) => return self.accept(reply),
                Err(RecvTimeoutError::Disconnected) => return Err(self.crash()),
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
        let seconds = TIME_LIMIT.as_secs();
        Err(self.failure(&format!("gives no answer in {seconds} seconds")))
    }

    fn accept(&mut self, reply: Message<Reply>) -> Result<Message<Reply>, Failure> {
        match &reply.header {
            Reply::Failed(cause) => Err(self.failure(&format!("fails: {}", text::escape(cause)))),
            Reply::Undelivered(output) => Err(Failure::Undelivered(*output)),
            Reply::Ready | Reply::Ran(_) => Ok(reply),
        }
    }

    fn crash(&mut self) -> Failure {
        // The child has closed its stdout, so it is ending already, and keeps its own status.
        let _ = self.child.kill();
        match self.child.wait() {
            Ok(status) => self.failure(&format!("crashes ({status})")),
            Err(_) => self.failure("crashes"),
        }
    }

    /// Adds LiteRT's last words, which are its only explanation.
    fn failure(&mut self, what: &str) -> Failure {
        let log = self.read_log().unwrap_or_default();
        let log = String::from_utf8_lossy(&log);

        let mut lines: Vec<&str> = log.lines().map(str::trim).collect();
        lines.retain(|line| !is_remark(line));
        let mut description = what.to_owned();
        for line in &lines[lines.len().saturating_sub(LOG_LINES)..] {
            description += &format!("\n  {}", text::escape(line));
        }
        Failure::Model(description)
    }

    fn read_log(&mut self) -> io::Result<Vec<u8>> {
        let start = self.log.metadata()?.len().saturating_sub(LOG_BYTES);
        self.log.seek(SeekFrom::Start(start))?;
        let mut tail = Vec::new();
        (&self.log).take(LOG_BYTES).read_to_end(&mut tail)?;
        Ok(tail)
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        // Both fail only if the child has been waited for already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// LiteRT logs what it loads, and the accelerators that it does not find, on every run.
fn is_remark(line: &str) -> bool {
    let levels = ["INFO:", "WARNING:", "VERBOSE:"];
    line.is_empty() || levels.iter().any(|level| line.starts_with(level))
}
