//! The events, for programs on the vehicle.

use std::{
    fs::{self, Permissions},
    os::unix::{
        fs::{FileTypeExt, PermissionsExt},
        net::UnixStream,
    },
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tokio::{
    io::AsyncWriteExt,
    net::UnixListener,
    sync::{Semaphore, broadcast},
};

use crate::status::Status;

const MOST_READERS: usize = 32;

pub struct Socket {
    listener: UnixListener,
    path: PathBuf,
}

impl Socket {
    pub fn bind(path: &Path) -> Result<Self> {
        let bind = || {
            if let Ok(found) = path.symlink_metadata() {
                ensure!(found.file_type().is_socket(), "another kind of file is there");
                ensure!(UnixStream::connect(path).is_err(), "another program is serving it");
                fs::remove_file(path)?;
            }
            let listener = UnixListener::bind(path)?;
            fs::set_permissions(path, Permissions::from_mode(0o660))?;
            Ok(Self { listener, path: path.into() })
        };
        bind().with_context(|| format!("cannot serve events at {}", path.display()))
    }

    pub async fn run(self, lines: broadcast::Sender<Arc<str>>, status: Arc<Status>) {
        let places = Arc::new(Semaphore::new(MOST_READERS));
        loop {
            let Ok((mut reader, _)) = self.listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let Ok(place) = places.clone().try_acquire_owned() else {
                log::warn!("turned a reader of the events away: the limit is {MOST_READERS}");
                continue;
            };
            let (mut lines, status) = (lines.subscribe(), status.clone());
            tokio::spawn(async move {
                while let Some(line) = super::next_line(&mut lines, &status).await
                    && reader.write_all(line.as_bytes()).await.is_ok()
                {}
                drop(place);
            });
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
