"""Times `hiproto-edge detect --out` beside every Ultralytics CPU set-up, on one 720p clip."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
PEER: list[str | Path] = [sys.executable, PROJECT / "bench/peer.py"]
OURS = "hiproto-edge"
DAEMON = PROJECT / "target/release" / OURS


@dataclass
class Run:
    frames_a_second: float
    megabytes: float
    seconds: float


def make_clip(source: Path, frames: int, clip: Path) -> None:
    """The source, repeated if need be, as 720p H.264 at a dashcam's bit rate."""
    fill_720p = "scale=1280:720:force_original_aspect_ratio=increase,crop=1280:720,setpts=N/25/TB"
    encoding = ["-r", "25", "-c:v", "libx264", "-preset", "veryfast", "-b:v", "4M", "-pix_fmt", "yuv420p", "-an"]
    command: list[str | Path] = ["ffmpeg", "-v", "error", "-stream_loop", "-1", "-i", source, "-vf", fill_720p]
    subprocess.run([*command, "-frames:v", str(frames), *encoding, clip], check=True)


def count_frames(video: Path) -> int:
    """A folder's frames are its pictures."""
    if video.is_dir():
        return len(list(video.iterdir()))
    count = ["-count_packets", "-show_entries", "stream=nb_read_packets", "-of", "csv=p=0"]
    return int(subprocess.check_output(["ffprobe", "-v", "error", *count, video]))


def measure(command: list[str | Path], written: Path, frames: int) -> Run:
    """The rate is from the first frame's line to the end of the process, so that start-up counts for neither side."""
    for stale in list(written.iterdir()) if written.is_dir() else [written]:
        stale.unlink(missing_ok=True)
    started = time.perf_counter()
    with tempfile.TemporaryFile() as log, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process:
        assert process.stdout
        arrivals = [time.perf_counter() for line in process.stdout if line.startswith(b"{")]
        ended = time.perf_counter()
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0 or len(arrivals) != frames or count_frames(written) != frames:
            log.seek(0)
            sys.exit(f"{command} gave {len(arrivals)} of {frames} frames:\n{log.read().decode()}")
    return Run((frames - 1) / (ended - arrivals[0]), usage.ru_maxrss / 1024, ended - started)


def peer_models(clip: Path) -> list[Path]:
    """Exported once, into the peer's environment, so that they go when it is upgraded."""
    folder = Path(sys.prefix) / "models"
    if not (folder / "complete").exists():
        print("exporting the peer's models, which takes a few minutes the first time", file=sys.stderr)
        export = subprocess.run([*PEER, "prepare", folder, clip], check=False, capture_output=True, text=True)
        if export.returncode != 0:
            sys.exit(export.stdout + export.stderr)
        (folder / "complete").touch()
    return sorted([*folder.glob("*.onnx"), *folder.glob("*_openvino_model")])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clip", type=Path, default=PROJECT / ".deps/sample.avi")
    parser.add_argument("--frames", type=int, default=300)
    parser.add_argument("--rounds", type=int, default=3, help="of ours and the fastest peer, in turn")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        clip, written = Path(scratch, "clip.mp4"), Path(scratch, "out/clip.mp4")
        written.parent.mkdir()
        make_clip(options.clip, options.frames, clip)
        commands = {model.name: [*PEER, "play", model, clip, written] for model in peer_models(clip)}
        runs = {name: [measure(command, written, options.frames)] for name, command in commands.items()}
        fastest = max(runs, key=lambda name: runs[name][0].frames_a_second)

        commands[OURS] = [DAEMON, "detect", clip, "--out", written.parent]
        runs[fastest], runs[OURS] = [], []
        for name in [OURS, fastest] * options.rounds:
            runs[name].append(measure(commands[name], written, options.frames))

    rate = {name: statistics.median(run.frames_a_second for run in each) for name, each in runs.items()}
    memory = {name: max(run.megabytes for run in each) for name, each in runs.items()}
    print(f"{options.frames} frames of 720p from {options.clip.name}, on {len(os.sched_getaffinity(0))} cores\n")
    print(f"{'':32}{'frames/s':>10}{'peak MB':>10}")
    for name in sorted(rate, key=lambda name: -rate[name]):
        print(f"{name:32}{rate[name]:10.1f}{memory[name]:10.0f}")
    fastest = max(rate.keys() - {OURS}, key=lambda name: rate[name])
    speed, share = rate[OURS] / rate[fastest], memory[OURS] / memory[fastest]
    print(f"\n{OURS} is {speed:.2f}x as fast as {fastest}, in {share:.2f} of its memory")


if __name__ == "__main__":
    main()
