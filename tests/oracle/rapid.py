"""Prints, as JSON, the folder of RapidOCR's models and its lines for each image named."""

import json
import sys
from pathlib import Path

import rapidocr_onnxruntime

engine = rapidocr_onnxruntime.RapidOCR()
lines = [[line[1] for line in engine(path)[0] or []] for path in sys.argv[1:]]
print(json.dumps([str(Path(rapidocr_onnxruntime.__file__).parent / "models"), lines]))
