"""schema.py SCHEMA: checks the lines on stdin against it, and that it lists every key that they have."""

import json
import sys
from pathlib import Path

import jsonschema


def closed(part: dict) -> dict:
    return part | {"unevaluatedProperties": False} if "object" in part.get("type", []) else part


schema = json.loads(Path(sys.argv[1]).read_text(), object_hook=closed)
jsonschema.Draft202012Validator.check_schema(schema)
for line in sys.stdin:
    jsonschema.Draft202012Validator(schema).validate(json.loads(line))
