//! The RTSP server, over TCP and UDP.

use std::{net::SocketAddr, path::Path, thread, time::Duration};

use anyhow::{Result, anyhow};
use gstreamer::{self as gst, glib};
use gstreamer_app::AppSrc;
use gstreamer_rtsp::{RTSPAuthMethod, RTSPLowerTrans};
use gstreamer_rtsp_server::{self as rtsp, RTSPAuth, RTSPMediaFactory, RTSPServer, RTSPToken, prelude::*};

use super::{Audience, Broadcast, password};
use crate::gst::Pipeline;

pub const USER: &str = "viewer";
const MAX_VIEWERS: u32 = 32;
const VIEWER_PIPELINE: &str = "appsrc name=encoded is-live=true format=time \
    caps=video/x-h264,stream-format=byte-stream,alignment=au ! h264parse ! rtph264pay name=pay0 pt=96 config-interval=-1";

pub struct Server {
    server: RTSPServer,
    address: SocketAddr,
    context: glib::MainContext,
}

impl Server {
    /// Listens on `address`. Anywhere but on loopback there is always a password.
    pub fn bind(mut address: SocketAddr, password: Option<&str>, state_dir: &Path) -> Result<Self> {
        super::check_available()?;
        Pipeline::parse(VIEWER_PIPELINE)?;
        let server = RTSPServer::new();
        server.set_address(&address.ip().to_string());
        server.set_service(&address.port().to_string());
        let source = server.create_source(None::<&rtsp::gio::Cancellable>).map_err(|error| {
            let reason = error.message().rsplit(": ").next().unwrap_or_default();
            anyhow!("cannot serve RTSP on {address}: {reason}; choose another address with --rtsp, or --rtsp off")
        })?;
        address.set_port(server.bound_port().try_into()?);
        match password {
            Some(password) => require(&server, password),
            None if !address.ip().is_loopback() => require(&server, &password::stored(state_dir)?),
            None => {}
        }

        let context = glib::MainContext::new();
        source.attach(Some(&context));
        // A thread for each viewer, so that one waiting for its first frame holds up no other.
        server.thread_pool().inspect(|threads| threads.set_max_threads(MAX_VIEWERS as i32));
        if let Some(sessions) = server.session_pool() {
            sessions.set_max_sessions(MAX_VIEWERS);
            // A UDP viewer that dies says nothing; its session has to time out.
            let clean_up = move || {
                sessions.cleanup();
                glib::ControlFlow::Continue
            };
            glib::timeout_source_new(Duration::from_secs(2), None, glib::Priority::DEFAULT, clean_up)
                .attach(Some(&context));
        }
        Ok(Self { server, address, context })
    }

    /// Serves a camera at `/name`.
    pub fn mount(&self, name: &str) -> Broadcast {
        let factory = RTSPMediaFactory::new();
        factory.set_launch(&format!("( {VIEWER_PIPELINE} )"));
        factory.set_protocols(RTSPLowerTrans::TCP | RTSPLowerTrans::UDP);
        let role = gst::Structure::builder(USER).field(rtsp::RTSP_PERM_MEDIA_FACTORY_ACCESS, true);
        factory.add_role_from_structure(&role.field(rtsp::RTSP_PERM_MEDIA_FACTORY_CONSTRUCT, true).build());
        let audience = Audience::default();
        let broadcast = Broadcast::new(audience.clone());
        factory.connect_media_configure(move |_, media| {
            let queue = media.element().downcast::<gst::Bin>().ok().and_then(|bin| bin.by_name("encoded"));
            if let Some(queue) = queue.and_downcast::<AppSrc>() {
                audience.join(&queue);
                let audience = audience.clone();
                media.connect_unprepared(move |_| audience.leave(&queue));
            }
        });
        self.server.mount_points().inspect(|mounts| mounts.add_factory(&format!("/{name}"), factory));
        broadcast
    }

    pub fn url(&self, name: &str) -> String {
        format!("rtsp://{}/{name}", self.address)
    }

    /// Answers viewers until the process ends.
    pub fn serve(self) -> Result<()> {
        thread::Builder::new().name("rtsp".into()).spawn(move || {
            let _server = self.server;
            glib::MainLoop::new(Some(&self.context), false).run();
        })?;
        Ok(())
    }
}

/// Digest only, so that the password never crosses the network.
fn require(server: &RTSPServer, password: &str) {
    let auth = RTSPAuth::new();
    auth.set_supported_methods(RTSPAuthMethod::Digest);
    auth.add_digest(USER, password, &RTSPToken::builder().field(rtsp::RTSP_TOKEN_MEDIA_FACTORY_ROLE, USER).build());
    server.set_auth(Some(&auth));
}
