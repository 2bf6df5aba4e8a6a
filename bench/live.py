"""Times the daemon: its own work, its delay, its start, four cameras, and the cost of being watched."""

import argparse
import json
import socket
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from compare import DAEMON, PROJECT, make_clip

SETTLING_SECONDS = 1.5
CAMERA_RATE = 30
PAGE_RATE = 10


@dataclass
class Run:
    frames_a_second: float
    delays: list[float]


def p99(values: list[float]) -> float:
    return statistics.quantiles(values, n=100)[-1]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


@contextmanager
def running(*command: str | Path) -> Iterator[None]:
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as it:
        try:
            yield
        finally:
            it.terminate()


def browse(port: int, seconds: float) -> None:
    """Asks for what an open page does, and for the metrics once a second."""
    end, turn = time.monotonic() + seconds, 0
    while (started := time.monotonic()) < end:
        for path in ["page/frame"] + ["status", "metrics"] * (turn % PAGE_RATE == 0):
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/{path}") as answer:
                answer.read()
        turn += 1
        time.sleep(max(0, started + 1 / PAGE_RATE - time.monotonic()))


def play(folder: Path, rates: Sequence[float], seconds: float, viewer: bool = False, plugged_in: bool = False) -> Run:
    """Each camera gives raw 720p frames at its rate, as a real one does."""
    events, config = folder / "events.jsonl", folder / "bench.toml"
    rtsp, http, mqtt = free_port(), free_port(), free_port()
    raw = f"gst:filesrc location={folder}/clip.yuv blocksize=1382400 ! rawvideoparse width=1280 height=720 format=i420"
    cameras = json.dumps([f"{raw} framerate={round(rate)}/1" for rate in rates])
    config.write_text(f"camera = {cameras}\n" + f"mqtt.url = 'mqtt://127.0.0.1:{mqtt}'" * plugged_in)
    events.unlink(missing_ok=True)
    with ExitStack() as stack:
        if plugged_in:
            stack.enter_context(running(PROJECT / ".deps/servers/sbin/mosquitto", "-p", str(mqtt)))
        flags = ["--rtsp", str(rtsp), "--http", str(http), "--state-dir", str(folder), "--events", str(events)]
        stack.enter_context(running(DAEMON, "--config", config, "--loop", *flags))
        time.sleep(SETTLING_SECONDS)
        if viewer:
            url = f"rtsp://127.0.0.1:{rtsp}/cam0"
            stack.enter_context(running("ffmpeg", "-i", url, "-c", "copy", "-f", "null", "-"))
            time.sleep(SETTLING_SECONDS)
        start = time.monotonic_ns()
        if plugged_in:
            browse(http, seconds)
        else:
            time.sleep(seconds)
        end = time.monotonic_ns()
    lines = map(json.loads, events.read_text().splitlines())
    delays = [event["latency_ms"] for event in lines if start <= event["mono_ns"] < end]
    return Run(len(delays) / (end - start) * 1e9, delays)


def seconds_to_start(folder: Path) -> float:
    """With an empty state folder, so that the choice of precision is part of it."""
    flags = ["--rtsp", "0", "--http", "0", "--events", "-", "--state-dir", tempfile.mkdtemp(dir=folder)]
    command: list[str | Path] = [DAEMON, "--camera", folder / "clip.mp4", *flags]
    started = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as daemon:
        assert daemon.stdout and b"detections" in daemon.stdout.readline()
        daemon.kill()
        return time.monotonic() - started


def row(figure: str, value: float, target: str) -> None:
    print(f"{figure:62}{value:8.2f}   {target}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clip", type=Path, default=PROJECT / ".deps/sample.avi")
    parser.add_argument("--seconds", type=float, default=4, help="of the shortest measurements")
    options = parser.parse_args()
    seconds = options.seconds

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        make_clip(options.clip, 100, folder / "clip.mp4")
        subprocess.run(["ffmpeg", "-v", "error", "-i", folder / "clip.mp4", folder / "clip.yuv"], check=True)
        report = subprocess.check_output([DAEMON, "bench", "--json", "--state-dir", folder], stderr=subprocess.DEVNULL)
        stages, precision = json.loads(report)["ms"], json.loads(report)["running"]["precision"]
        inference = stages["1280x720"]["infer"]["wall"]
        row(f"inference alone in {precision}, ms", inference, "target")
        row("own work at 720p with 30 boxes, ms of CPU", stages["1280x720"]["own"]["cpu"], "<= 2")
        row("own work at 1080p with 30 boxes, ms of CPU", stages["1920x1080"]["own"]["cpu"], "<= 4")
        row("start to first detection, s", max(seconds_to_start(folder) for _ in range(3)), "<= 1")

        held = max(play(folder, [share * 1000 / inference], seconds).frames_a_second for share in (0.7, 0.85, 1))
        row("one camera at its best, frames/s", held, "")
        calm, limit = min(CAMERA_RATE, held / 2), f"<= {1.5 * inference + 5:.1f}"
        row(f"capture to event at {calm:.0f} frames/s, p99 ms", p99(play(folder, [calm], 4 * seconds).delays), limit)
        row("the same with an RTSP viewer", p99(play(folder, [calm], 4 * seconds, viewer=True).delays), limit)
        flood = play(folder, [2 * held], 2 * seconds).delays
        row(f"the same at {2 * held:.0f} frames/s", p99(flood), f"<= {3 * inference:.1f}")
        growth = statistics.median(flood[len(flood) // 2 :]) / statistics.median(flood[: len(flood) // 2])
        row("its second half's median over its first half's", growth, "about 1")
        row("four cameras' frames/s over one's", play(folder, [held / 3] * 4, seconds).frames_a_second / held, ">= 0.9")

        pairs = [[play(folder, [held], seconds, plugged_in=it) for it in (False, True)] for _ in range(3)]
        kept = statistics.median(busy.frames_a_second / alone.frames_a_second for alone, busy in pairs)
        row("frames/s kept with the page, MQTT and metrics in use", kept, "> 0.9")


if __name__ == "__main__":
    main()
