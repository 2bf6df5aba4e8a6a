//! A site's files, from a web server or a folder.

use std::{
    error::Error as _,
    fs::File,
    io::{self, ErrorKind, Read, Seek, SeekFrom},
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use url::Url;

use super::owner;
use crate::{
    config::Update,
    files::if_present,
    release::{Pointer, pointer_path},
    tls,
};

/// For a pointer, a manifest or a signature.
const MOST_SMALL_BYTES: u64 = 64 << 10;
/// A download has stalled if it brings less than this in the time allowed.
const LEAST_PROGRESS: usize = 1024;

pub enum Site {
    Folder(PathBuf),
    Web { agent: ureq::Agent, url: Url, token: Option<String>, stall: Duration },
}

/// A file's bytes from `start` on.
pub struct Body {
    pub start: u64,
    pub reader: Box<dyn Read>,
}

impl Site {
    pub fn web(url: &Url, settings: &Update) -> Result<Self> {
        let stall = Duration::from_secs(settings.stall_seconds.get().into());
        let mut agent = ureq::builder().timeout_connect(stall).timeout_read(stall).timeout_write(stall);
        if let Some(tls) = tls::client_for(url, settings.ca_file.as_deref())? {
            agent = agent.https_only(true).tls_config(tls);
        }
        // A proxy is of no use for reaching this machine itself.
        let is_local = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
        let agent = agent.try_proxy_from_env(!is_local).user_agent(concat!("hiproto-edge/", env!("CARGO_PKG_VERSION")));
        Ok(Self::Web { agent: agent.build(), url: url.clone(), token: settings.token.clone(), stall })
    }

    /// Starts at `from` if it can, else at 0. `None` if the site has no such file.
    pub fn open(&self, path: &str, from: u64) -> Result<Option<Body>> {
        match self {
            Self::Folder(folder) => {
                let open = || {
                    ensure!(folder.join(path).metadata()?.is_file(), "it is not a plain file");
                    let mut file = File::open(folder.join(path))?;
                    Ok(Body { start: file.seek(SeekFrom::Start(from))?, reader: Box::new(file) })
                };
                if_present(owner::as_caller(open))
            }
            Self::Web { agent, url, token, stall } => {
                let mut url = url.clone();
                url.path_segments_mut().ok().context("the URL has no path")?.pop_if_empty().extend(path.split('/'));
                let mut request = agent.request_url("GET", &url).set("Cache-Control", "no-cache");
                // Ranges and sizes count the bytes as they are stored.
                request = request.set("Accept-Encoding", "identity");
                if let Some(token) = token {
                    request = request.set("Authorization", &format!("Bearer {token}"));
                }
                if from > 0 {
                    request = request.set("Range", &format!("bytes={from}-"));
                }
                let response = match request.call() {
                    Ok(response) => response,
                    Err(ureq::Error::Status(404 | 410, _)) => return Ok(None),
                    Err(ureq::Error::Status(code, response)) => {
                        bail!("the server answers {code} {}", response.status_text())
                    }
                    // Its own message would show the URL, which may hold a secret.
                    Err(ureq::Error::Transport(error)) => {
                        let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
                        return Err(anyhow!("{}{cause}", error.kind()));
                    }
                };
                let start = if response.status() == 206 { from } else { 0 };
                let reader = Paced { reader: response.into_reader(), limit: *stall, since: Instant::now(), bytes: 0 };
                Ok(Some(Body { start, reader: Box::new(reader) }))
            }
        }
    }

    /// The number of a channel's newest release, on the site's own word.
    pub fn newest(&self, channel: &str) -> Result<u64> {
        let pointer = pointer_path(channel);
        let json = self.read_small(&pointer)?.with_context(|| {
            format!("there is no {pointer}; name the top of a site, and one of its channels as `update.channel`")
        })?;
        Ok(serde_json::from_slice::<Pointer>(&json).with_context(|| format!("the site's {pointer} is damaged"))?.newest)
    }

    pub fn read_small(&self, path: &str) -> Result<Option<Vec<u8>>> {
        let read = || {
            let Some(body) = self.open(path, 0)? else { return Ok(None) };
            let mut bytes = Vec::new();
            body.reader.take(MOST_SMALL_BYTES + 1).read_to_end(&mut bytes)?;
            ensure!(bytes.len() as u64 <= MOST_SMALL_BYTES, "it is over the limit of {} KiB", MOST_SMALL_BYTES >> 10);
            Ok(Some(bytes))
        };
        read().with_context(|| format!("cannot fetch {path}"))
    }
}

/// Fails on silence, and on a trickle that would never time out.
struct Paced<R> {
    reader: R,
    limit: Duration,
    since: Instant,
    bytes: usize,
}

impl<R: Read> Read for Paced<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let stalled = || io::Error::new(ErrorKind::TimedOut, "the download stalled");
        if self.since.elapsed() > self.limit {
            return Err(stalled());
        }
        let is_timeout = |error: &io::Error| matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::WouldBlock);
        let count = self.reader.read(buffer).map_err(|error| if is_timeout(&error) { stalled() } else { error })?;
        self.bytes += count;
        if self.bytes >= LEAST_PROGRESS {
            (self.since, self.bytes) = (Instant::now(), 0);
        }
        Ok(count)
    }
}
