"""Prints each road user once, when it first appears.

hiproto-edge --events-socket /tmp/events
python3 client.py /tmp/events
"""

import json
import socket
import sys

newest_track: dict[str, int] = {}

with socket.socket(socket.AF_UNIX) as daemon:
    daemon.connect(sys.argv[1])
    for line in daemon.makefile(encoding="utf-8"):
        event = json.loads(line)
        camera = event["camera"]
        if "detections" not in event:
            print(f"{camera} is {event['status']}: {event['reason']}", flush=True)
            continue
        # A camera's track ids only rise.
        for found in sorted(event["detections"], key=lambda found: found["track"]):
            if found["track"] > newest_track.get(camera, 0):
                newest_track[camera] = found["track"]
                print(f"{camera}: {found['class']} {found['track']} at {found['box']}", flush=True)
