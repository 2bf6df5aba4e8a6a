"""Times `hiproto-edge detect --out` beside Ultralytics on what the main benchmark leaves out."""

import argparse
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from compare import DAEMON, PEER, PROJECT, Run, make_clip, measure, peer_models


@dataclass(frozen=True)
class Input:
    """What ffmpeg makes of the clip. A name with a number in it gives a folder of pictures."""

    name: str
    frames: int
    size: str
    encoding: str

    def make(self, clip: Path, folder: Path) -> Path:
        path = folder / self.name
        path.parent.mkdir(exist_ok=True)
        command: list[str | Path] = ["ffmpeg", "-v", "error", "-stream_loop", "-1", "-i", clip, "-s", self.size]
        subprocess.run([*command, "-frames:v", str(self.frames), *self.encoding.split(), path], check=True)
        return path.parent if "%d" in self.name else path


JPEG = "-q:v 3"
H264 = "-c:v libx264 -preset veryfast"
HD = Input("hd.mp4", 200, "1280x720", f"{H264} -b:v 4M")
CASES = [
    ("one 720p JPEG", Input("one/%d.jpg", 1, "1280x720", JPEG), ""),
    ("1,000 JPEGs of 640x360", Input("many/%d.jpg", 1000, "640x360", JPEG), ""),
    ("10 JPEGs of 24 megapixels", Input("large/%d.jpg", 10, "6000x4000", f"-vf noise=alls=6:allf=t {JPEG}"), ""),
    ("30 PNGs of 720p", Input("png/%d.png", 30, "1280x720", ""), ""),
    ("60 frames of 4K H.264", Input("4k.mp4", 60, "3840x2160", f"{H264} -b:v 30M"), ""),
    ("200 frames of 720p MJPEG", Input("mjpeg.avi", 200, "1280x720", f"-c:v mjpeg {JPEG}"), ""),
    ("200 frames of 720p H.264", HD, ""),
    ("the same with up to 300 boxes", HD, "--min-score 0.001"),
    ("the same with --explain levels", HD, "--explain levels"),
    ("the same with --enhance on", HD, "--enhance on"),
]


def cells(run: Run) -> str:
    return f"{run.seconds:9.2f}{run.frames_a_second:9.1f}{run.megabytes:9.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clip", type=Path, default=PROJECT / ".deps/sample.avi")
    parser.add_argument("--peer", default="yolo26n_int8_openvino_model", help="the fastest in `make bench`")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder, clip = Path(scratch), Path(scratch, "clip.mp4")
        make_clip(options.clip, HD.frames, clip)
        model = {model.name: model for model in peer_models(clip)}[options.peer]
        print(f"{'':32}{'hiproto-edge':>27}{'Ultralytics':>27}\n{'':32}{'  seconds frames/s  peak MB' * 2}    ratio")
        made: dict[Input, tuple[Path, Run]] = {}
        for label, source, flags in CASES:
            out = Path(tempfile.mkdtemp(dir=folder))
            path = made[source][0] if source in made else source.make(clip, folder)
            verb, written = ("photos", out) if path.is_dir() else ("play", out / f"{path.stem}.mp4")
            if source not in made:
                made[source] = path, measure([*PEER, verb, model, path, written], written, source.frames)
            ours = measure([DAEMON, "detect", path, "--out", out, *flags.split()], written, source.frames)
            peer = made[source][1]
            ratio = ours.frames_a_second / peer.frames_a_second if source.frames > 1 else peer.seconds / ours.seconds
            print(f"{label:32}{cells(ours)}{cells(peer)}{ratio:9.2f}", flush=True)


if __name__ == "__main__":
    main()
