//! All that is particular to a Jetson. Its plugins can be present where the hardware is not, as the
//! encoder is on an Orin Nano, so each is used only after a trial.

use std::{path::Path, sync::LazyLock};

use anyhow::Result;
use gstreamer::{self as gst, glib::subclass::SignalId, prelude::*};

use crate::{geometry::Size, gst::Pipeline};

const TEST_FRAMES: &str = "videotestsrc num-buffers=5 ! video/x-raw,format=I420,width=640,height=480,framerate=30/1";
/// The hardware scaler brings frames out of the memory that only Jetson's own parts can read.
const DOWNLOAD: &str = "nvvidconv interpolation-method=1 ! capsfilter caps=video/x-raw,format=NV12";
/// By default it would send a key frame every 256 frames, and its parameter sets only once.
const ENCODER: &str = "nvvidconv ! video/x-raw(memory:NVMM),format=NV12 ! \
    nvv4l2h264enc name=jetson-encoder bitrate=8000000 idrinterval=60 iframeinterval=60 insert-sps-pps=true insert-vui=true";

pub fn is_this_one() -> bool {
    Path::new("/etc/nv_tegra_release").exists()
}

/// Whether frames come out of the end of `description`, which uses the element `name`.
fn works(name: &str, description: &str) -> bool {
    let trial = || {
        let pipeline = Pipeline::parse(&format!("{TEST_FRAMES} ! {description} ! appsink name=out sync=false"))?;
        pipeline.change_state(gst::State::Playing)?;
        let sample =
            pipeline.element::<gstreamer_app::AppSink>("out")?.try_pull_sample(gst::ClockTime::from_seconds(3));
        pipeline.check()?;
        anyhow::ensure!(sample.is_some(), "no frame came out");
        Ok(())
    };
    gst::ElementFactory::find(name).is_some()
        && trial().inspect_err(|error| log::info!("not using {name}, which failed its trial: {error:#}")).is_ok()
}

/// From I420 to H.264, if the hardware can. GStreamer must have been started.
pub fn encoder() -> Option<&'static str> {
    static WORKS: LazyLock<bool> = LazyLock::new(|| works("nvv4l2h264enc", ENCODER));
    WORKS.then_some(ENCODER)
}

/// Its encoder takes a signal of its own for this.
pub fn force_key_frame(pipeline: &Pipeline) {
    let encoder = pipeline.by_name("jetson-encoder");
    if let Some(encoder) = encoder.filter(|encoder| SignalId::lookup("force-IDR", encoder.type_()).is_some()) {
        encoder.emit_by_name_with_values("force-IDR", &[]);
    }
}

/// If the hardware decoder does not work, GStreamer is kept from choosing it.
pub fn use_decoder_if_it_works() -> Result<bool> {
    static WORKS: LazyLock<bool> = LazyLock::new(|| {
        let description =
            format!("x264enc speed-preset=ultrafast tune=zerolatency ! h264parse ! nvv4l2decoder ! {DOWNLOAD}");
        let works = works("nvv4l2decoder", &description);
        gst::ElementFactory::find("nvv4l2decoder")
            .filter(|_| !works)
            .inspect(|decoder| decoder.set_rank(gst::Rank::NONE));
        works
    });
    crate::gst::init()?;
    Ok(*WORKS)
}

/// Links `decoder`'s video to `next`, through the scaler if the hardware decoded it.
pub fn link_when_decoding(decoder: &gst::Element, next: gst::Element) {
    decoder.connect_pad_added(move |decoder, pad| {
        let caps = pad.current_caps().unwrap_or_else(|| pad.query_caps(None));
        let link = || {
            if !caps.features(0).is_some_and(|features| features.contains("memory:NVMM")) {
                return decoder.link_pads(Some(&pad.name()), &next, None).ok();
            }
            let download = gst::parse::bin_from_description(DOWNLOAD, true).ok()?;
            decoder.parent()?.downcast::<gst::Bin>().ok()?.add(&download).ok()?;
            download.link(&next).and_then(|()| download.sync_state_with_parent()).ok()?;
            decoder.link_pads(Some(&pad.name()), &download, None).ok()
        };
        // A pad that is not video stays unlinked; if none is, the pipeline reports it.
        link();
    });
}

/// A CSI camera, up to where it gives raw video.
pub fn camera(sensor: u8, Size { width, height }: Size, rate: f64) -> String {
    let mode = format!("width={width},height={height},framerate={}/1", rate.round().max(1.0));
    format!("nvarguscamerasrc sensor-id={sensor} ! video/x-raw(memory:NVMM),{mode} ! {DOWNLOAD}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_element_is_trusted_only_if_frames_come_through_it() {
        crate::gst::init().unwrap();
        assert!(works("identity", "identity"));
        assert!(!works("identity", "identity error-after=1") && !works("absent", "absent"));
    }

    #[test]
    fn video_that_software_decodes_is_linked_directly() {
        let pipeline =
            Pipeline::parse(&format!("{TEST_FRAMES} ! jpegenc ! decodebin name=decoder  fakesink name=next")).unwrap();
        link_when_decoding(&pipeline.element("decoder").unwrap(), pipeline.element("next").unwrap());
        pipeline.change_state(gst::State::Playing).unwrap();
        assert!(pipeline.wait_for(gst::MessageType::Eos, gst::ClockTime::from_seconds(60)).unwrap());
    }
}
