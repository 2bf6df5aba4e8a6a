"""Training pictures a second, ours beside Ultralytics' nano models, on one YOLO data set at one size."""

import argparse
import csv
import subprocess
import sys
import tempfile
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
BATCH = 16


def ours(data: Path, side: int, steps: int, scratch: Path) -> float:
    """Default settings, so pictures are decoded as they are first needed. The first seconds are left out."""
    trainer = PROJECT / "target/release/hiproto-export"
    recipe, run = scratch / "recipe.toml", scratch / "run"
    # Close-ups have another size; checkpoints give the times, and are counted against us.
    recipe.write_text(f"crop = '{side}x{side}'\nbatch = {BATCH}\nclose_ups = 0\ncheckpoint_seconds = 5\nminutes = 600")
    command: list[str | Path] = [trainer, "train", recipe, "--data", data, "--init", PROJECT / "models/road"]
    with subprocess.Popen([*command, "--out", run], stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        log = ""
        for line in process.stderr:
            log += line
            if line.startswith("step ") and int(line.split()[1].rstrip(":")) >= steps:
                break
        else:
            sys.exit(log)
        process.kill()
    first, *_, last = csv.DictReader((run / "losses.csv").read_text().splitlines())
    return BATCH * (int(last["step"]) - int(first["step"])) / (float(last["seconds"]) - float(first["seconds"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a data.yaml")
    parser.add_argument("--side", type=int, default=320)
    parser.add_argument("--steps", type=int, default=25)
    options = parser.parse_args()

    rates = {}
    with tempfile.TemporaryDirectory() as scratch:
        for network in ("yolo26n", "yolov8n"):
            arguments = [network, options.data.absolute(), str(options.side), str(options.steps), scratch]
            output = subprocess.check_output([sys.executable, PROJECT / "bench/peer.py", "train", *arguments])
            rates[network] = BATCH * float(output.split()[-1])
        fastest = max(rates.values())
        rates["hiproto-export"] = ours(options.data, options.side, options.steps, Path(scratch))
    for name, rate in rates.items():
        print(f"{name:16}{rate:8.1f} pictures/s")
    print(f"\nhiproto-export trains {rates['hiproto-export'] / fastest:.2f}x as fast as the faster of the two")


if __name__ == "__main__":
    main()
