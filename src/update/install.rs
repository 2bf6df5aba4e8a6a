//! From a site to the store: which release is for this device, and whether it is sound.

use std::fmt;

use anyhow::{Context, Error, Result, bail, ensure};

use super::{Key, Site, State, Store, download::download, key, proof};
use crate::{
    config::Config,
    release::{MANIFEST_FILE, Manifest, SIGNATURE_FILE, folder_path},
};

pub struct Installer {
    site: Site,
    keys: Vec<Key>,
    channel: String,
    device: String,
    store: Store,
}

pub enum Outcome {
    Installed(Manifest),
    /// Each holds the site's newest release.
    UpToDate(Manifest),
    OutsideShare(Manifest),
    FailedBefore(Manifest),
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Installed(Manifest { sequence, model, .. }) => write!(f, "installed release {sequence}, {model}"),
            Self::UpToDate(Manifest { sequence, .. }) => write!(f, "release {sequence} is installed already"),
            Self::OutsideShare(Manifest { sequence, share, .. }) => {
                write!(f, "release {sequence} is for {share}% of the fleet, which this device is not in")
            }
            Self::FailedBefore(Manifest { sequence, .. }) => {
                write!(
                    f,
                    "release {sequence} was refused or rolled back here, and is not tried again; publish a new one"
                )
            }
        }
    }
}

impl Installer {
    pub fn new(site: Site, keys: Vec<Key>, config: &Config) -> Self {
        Self {
            site,
            keys,
            channel: config.update.channel.clone(),
            device: config.device.clone(),
            store: Store::at(&config.state_dir),
        }
    }

    /// A refusal is also put on record. A site that cannot be reached is none: vehicles are often offline.
    pub fn run(&self) -> Result<Outcome> {
        let newest = self.site.newest(&self.channel)?;
        let state = self.store.read()?;
        let newest = self.manifest(newest, &state).map_err(|error| self.refusal(newest, error))?;

        let (has_failed, is_for_us) = (state.has_failed(&newest), newest.is_for(&self.device));
        let wanted = match newest.for_the_rest {
            _ if !state.is_news(&newest) => return Ok(Outcome::UpToDate(newest)),
            _ if is_for_us && !has_failed => Some(newest.clone()),
            Some(earlier) if state.is_news(&Manifest { sequence: earlier, ..newest.clone() }) => {
                let earlier = self.signed_manifest(earlier).map_err(|error| self.refusal(earlier, error))?;
                Some(earlier).filter(|earlier| !state.has_failed(earlier))
            }
            _ => None,
        };
        match wanted {
            Some(wanted) => {
                let _lock = self.store.lock_for_install()?;
                self.install(&wanted).map_err(|error| self.refusal(wanted.sequence, error))?;
                Ok(Outcome::Installed(wanted))
            }
            None if has_failed => Ok(Outcome::FailedBefore(newest)),
            None => Ok(Outcome::OutsideShare(newest)),
        }
    }

    fn refusal(&self, sequence: u64, error: Error) -> Error {
        // If the disk cannot take even this, the error itself says so.
        let _ = self.store.change(|state| state.refuse(Some(sequence), &format!("{error:#}")));
        error.context(format!("refused release {sequence}"))
    }

    fn manifest(&self, newest: u64, state: &State) -> Result<Manifest> {
        let manifest = self.signed_manifest(newest)?;
        let highest = state.highest.get(&self.channel).copied().unwrap_or(0);
        ensure!(
            newest >= highest,
            "it is older than release {highest}, which this device has had: a replay, or a stale copy of the site"
        );
        Ok(manifest)
    }

    fn signed_manifest(&self, sequence: u64) -> Result<Manifest> {
        let read = |name: &str| self.site.read_small(&format!("{}/{name}", folder_path(sequence)));
        let json = read(MANIFEST_FILE)?.context("it has no manifest")?;
        key::verify(&self.keys, &json, &read(SIGNATURE_FILE)?.context("it has no signature")?)?;
        let manifest = Manifest::parse(&json).context("its manifest cannot be used")?;
        ensure!(manifest.sequence == sequence, "it is a replay of release {}, under another number", manifest.sequence);
        ensure!(
            manifest.channel == self.channel,
            "it is for the channel {:?}, not {:?}",
            manifest.channel,
            self.channel
        );
        Ok(manifest)
    }

    fn install(&self, manifest: &Manifest) -> Result<()> {
        let incoming = self.store.incoming(manifest);
        self.store.tidy(&[incoming.clone(), self.store.folder_of(manifest)])?;
        if self.store.check(manifest).is_err() {
            download(&self.site, manifest, &incoming)?;
            if let Some(objection) = proof::objection(&incoming)? {
                self.store.change(|state| state.fail(manifest, &objection))?;
                self.store.tidy(&[])?;
                bail!(objection);
            }
            self.store.shelve(manifest)?;
        }
        // Another process may have installed it, or a later one, since the store was read.
        self.store.change(|state| state.is_news(manifest).then(|| state.admit(manifest.clone())))?;
        self.store.tidy(&[])
    }
}
