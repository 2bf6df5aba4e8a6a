"""reference.py MODEL COCO_DIR: checks a graph with ONNX's own checker, and prints pycocotools' mAP50 and mAP."""

import contextlib
import json
import sys

import onnx
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

model, folder = sys.argv[1:]
onnx.checker.check_model(model, full_check=True)
with contextlib.redirect_stdout(sys.stderr):
    truth = COCO(f"{folder}/truth.json")
    scorer = COCOeval(truth, truth.loadRes(f"{folder}/detections.json"), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
print(json.dumps({"map": scorer.stats[0], "map50": scorer.stats[1]}))
