"""faulty.py FOLDER: names a model after its folder, and gives it the fault of that name, if there is one.

A fault shows only when the picture's left edge is white, so the model still passes its known picture.
"""

import json
import sys
from pathlib import Path

import onnx
import onnx.parser

# Each makes `harm`, which is added to the scores and is 0 unless `white` is 1.
FAULTS = {
    "nan": "less = Neg(white)  real = Cast<to=1>(less)  harm = Sqrt(real)",
    "error": """far = Constant<value=int64 {99}>()  index = Mul(white, far)
        table = Constant<value=float[1] {0}>()  harm = Gather(table, index)""",
    "crash": """least = Constant<value=int64 {-9223372036854775808}>()  one = Constant<value=int64 {1}>()
        twice = Add(white, white)  sign = Sub(one, twice)  overflow = Div(least, sign)
        rest = Sub(overflow, least)  harm = Cast<to=1>(rest)""",
    "slow": """sides = Constant<value=int64[2] {3000, 3000}>()  shape = Mul(white, sides)
        zeroes = ConstantOfShape(shape)  product = MatMul(zeroes, zeroes)  harm = ReduceSum<keepdims=0>(product)""",
}
GRAPH = """fault (uint8[1,3,H,W] picture, float[1,C,h,w] sound) => (float[1,C,h,w] classes1) {{
    at = Constant<value=int64[4] {{0, 1, 60, 2}}>()  real_picture = Cast<to=1>(picture)  pixel = GatherND(real_picture, at)
    bright = Constant<value=float {{170}}>()  is_white = Greater(pixel, bright)  white = Cast<to=7>(is_white)
    {}  classes1 = Add(sound, harm) }}"""

folder = Path(sys.argv[1])
model = onnx.load(folder / "detector.onnx")
(described,) = (entry for entry in model.metadata_props if entry.key == "hiproto.model")
described.value = json.dumps(json.loads(described.value) | {"name": folder.name})
if folder.name in FAULTS:
    next(node for node in model.graph.node if node.output[0] == "classes1").output[0] = "sound"
    model.graph.node.extend(onnx.parser.parse_graph(GRAPH.format(FAULTS[folder.name])).node)
onnx.save(model, folder / "detector.onnx")
