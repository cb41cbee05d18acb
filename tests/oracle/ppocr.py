"""Writes tests/fixtures/ocr: tiny ONNX networks, and what onnxruntime, OpenCV and RapidOCR make of them.

pip install onnx onnxruntime opencv-python-headless pyclipper shapely pillow pyyaml six
pip install --no-deps rapidocr_onnxruntime==1.2.3
python tests/oracle/ppocr.py
"""

import json
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnxruntime import InferenceSession
from rapidocr_onnxruntime import RapidOCR
from rapidocr_onnxruntime.utils import OrtInferSession

OUT = Path(__file__).parents[1] / "fixtures" / "ocr"
RANDOM = np.random.default_rng(0)

Array = NDArray[Any]
Json = dict[str, Any]


class Graph:
    """Builds a graph on the input "x". An operand is a value's name, or else a constant."""

    def __init__(self, version: int) -> None:
        self.version = version
        self.nodes: list[Any] = []
        self.initializers: list[Any] = []

    def name(self) -> str:
        return f"{len(self.nodes) + len(self.initializers):x}"

    def constant(self, value: Any) -> str:
        array, name = np.asarray(value), self.name()
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        # Older exporters write nodes with lists of numbers, and newer ones initializers with raw bytes.
        if self.version < 13:
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = helper.make_tensor("", kind, array.shape, array.ravel())
            self.nodes.append(helper.make_node("Constant", [], [name], value=tensor))
        else:
            self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def __call__(self, op: str, *operands: Any, **attributes: Any) -> str:
        inputs = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
        name = self.name()
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def norm(self, x: str, channels: int) -> str:
        return self("BatchNormalization", x, *RANDOM.uniform(0.5, 1.5, (4, channels)), epsilon=0.01)

    def conv(self, x: str, shape: tuple[int, int, int, int], **attributes: Any) -> str:
        pads = [shape[2] // 2, shape[3] // 2] * 2
        return self.norm(self("Conv", x, weights(*shape), pads=pads, **attributes), shape[0])

    def hard_swish(self, x: str) -> str:
        return self("Div", self("Mul", x, self("Clip", self("Add", x, 3.0), 0.0, 6.0)), 6.0)

    def save(self, path: Path, output: str, **metadata: str) -> None:
        inputs, outputs = ([helper.make_tensor_value_info(name, 1, None)] for name in ["x", output])
        graph = helper.make_graph(self.nodes, "", inputs, outputs, self.initializers)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.version)], ir_version=8)
        model.graph.name = "g"
        helper.set_model_props(model, metadata)
        onnx.save(model, path)


def weights(*shape: int) -> Array:
    return RANDOM.normal(0, 1.5 / np.sqrt(np.prod(shape[1:])), shape)


def pyramid(g: Graph) -> str:
    """The detector's kinds of layer, each of which is fused."""
    top = g.hard_swish(g.conv("x", (4, 3, 3, 3), strides=[2, 2]))
    low = g("Relu", g.conv(top, (4, 1, 3, 3), group=4, strides=[2, 2]))
    gate = g("Add", g("Conv", g("GlobalAveragePool", low), weights(4, 4, 1, 1)), g("Reshape", weights(4), [1, 4, 1, 1]))
    low = g("Add", low, g("Mul", low, g("HardSigmoid", gate)))
    nearest = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    added = g("Add", top, g("Resize", low, np.zeros(0), [1.0, 1.0, 2.0, 2.0], **nearest))
    other = g("Relu", g.conv(top, (4, 4, 1, 1), strides=[2, 3]))
    other = g("Add", other, g("Mul", other, g("HardSigmoid", gate, alpha=0.3)))
    joined = g(
        "Concat", g("Resize", other, np.zeros(0), [1.0, 1.0, 2.0, 3.0], **nearest), g("Mul", gate, added), axis=1
    )
    x = g("Relu", g.norm(g("ConvTranspose", joined, weights(8, 2, 2, 3) / 9, weights(2), strides=[2, 3]), 2))
    x = g("MaxPool", x, kernel_shape=[1, 2], strides=[1, 3])
    return g("Sigmoid", g("ConvTranspose", x, weights(2, 1, 2, 2), strides=[2, 2]))


def attention(g: Graph) -> str:
    """The recogniser's kinds of layer."""
    x = g.conv("x", (6, 3, 3, 1), strides=[2, 1])
    x = g("AveragePool", g("Mul", x, g("Sigmoid", g("Mul", x, [1.0]))), kernel_shape=[4, 2], strides=[4, 2])
    leading = g("Cast", g("Slice", g("Cast", g("Shape", x), to=6), [0], [2], [0]), to=7)
    x = g("Transpose", g("Reshape", x, g("Concat", leading, [-1], axis=-1)), perm=[0, 2, 1])
    centred = g("Sub", x, g("ReduceMean", x, axes=[2]))
    x = g("Div", centred, g("Sqrt", g("Add", g("ReduceMean", g("Pow", centred, 2.0), axes=[-1]), 1e-5)))
    qkv = g("Reshape", g("Add", g("MatMul", x, weights(6, 12)), weights(12)), [0, -1, 3, 2, 2])
    qkv = g("Transpose", qkv, perm=[2, 0, 3, 1, 4])
    q, k, v = (g("Squeeze", g("Slice", qkv, [i], [i + 1], [0], [1]), axes=[0]) for i in range(3))
    scores = g("MatMul", g("Add", g("Cast", q, to=1), [0.0]), g("Transpose", k, perm=[0, 1, 3, 2]))
    return g("Identity", g("MatMul", g("Softmax", scores, axis=3), v))


def unfused(g: Graph) -> str:
    """Newer spellings, and values with a second reader, which must not be fused away."""
    a = g("Conv", "x", weights(3, 3, 1, 1), weights(3))
    b = g.conv(g("Add", g.norm(a, 3), g("Relu", a)), (3, 3, 1, 1))
    gate = g("Sigmoid", b)
    c = g.conv(g("Sub", g("Mul", b, gate), gate), (3, 3, 1, 1))
    d = g.conv(g("Mul", c, g("HardSigmoid", c, alpha=1 / 6)), (3, 3, 1, 1))
    e = g.conv(g("Div", g("Mul", d, g("Clip", g("Add", d, 3.0), "", 6.0)), 6.0), (3, 3, 1, 1))
    x = g("Add", g("Conv", g("HardSwish", e), weights(3, 3, 1, 1)), weights(3, 1, 12))
    x = g("MaxPool", g("HardSwish", x), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = g("Resize", g("Pow", g("Sigmoid", x), 1.5), "", [1.0, 1.0, 1.0, 3.0])
    x = g(
        "Unsqueeze", g("ReduceMean", g("Concat", x, g("Slice", x, [-3], [99], [2]), axis=2), axes=[1], keepdims=0), [-3]
    )
    return g("Softmax", g("Squeeze", x, [1]))


def rounded(values: Array) -> list[float]:
    return [float(f"{value:.7g}") for value in values.ravel()]


def networks() -> Json:
    x = RANDOM.normal(0, 1, (2, 3, 8, 12)).round(2).astype(np.float32)
    outputs = {}
    for build, version in [(pyramid, 12), (attention, 11), (unfused, 17)]:
        g, path = Graph(version), OUT / f"{build.__name__}.onnx"
        g.save(path, build(g))
        y = InferenceSession(path).run(None, {"x": x})[0]
        outputs[path.name] = {"shape": y.shape, "values": rounded(y)}
    g = Graph(12)
    g.save(OUT / "unsupported.onnx", g("Erf", "x"))
    return {"input": {"shape": x.shape, "values": rounded(x)}, "outputs": outputs}


def geometry(engine: Any) -> Json:
    """A map of ragged lines, some touching each other or the edge; and pixels resized and cropped."""
    probabilities = np.zeros((384, 512), np.uint8)
    for index in range(48):
        centre = RANDOM.normal([index % 6 * 90 + 30, index // 6 * 50 + 15], 6)
        size, angle = RANDOM.uniform([2, 2], [75, 18]), RANDOM.normal() * [0, 3, 40][index % 3]
        corners = cv2.boxPoints((tuple(centre), tuple(size), angle)).astype(np.int32)
        cv2.fillPoly(probabilities, [corners], int(RANDOM.choice([100, 255, 255, 255])))
    probabilities = cv2.blur(probabilities, (3, 3))
    cv2.imwrite(str(OUT / "map.png"), probabilities)
    detector = engine.text_detector
    mask = cv2.dilate((probabilities / 255 > 0.3).astype(np.uint8), np.ones((2, 2), np.uint8))
    contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    rectangles = [np.array(detector.postprocess_op.get_mini_boxes(contour)[0]).tolist() for contour in contours]
    found = detector.postprocess_op(probabilities[None, None] / np.float32(255), np.array([[701.0, 997.0, 0, 0]]))
    boxes = detector.filter_tag_det_res(found[0]["points"], (701, 997))

    image = RANDOM.integers(0, 256, (10, 14, 3), dtype=np.uint8)
    cv2.imwrite(str(OUT / "noise.png"), image[..., ::-1])
    quad = np.array([[0, 3], [12, 0], [13, 6], [2, 9]], np.float32)
    sizes = [(23, 13), (7, 5), (5, 11)]
    return {
        "rectangles": rectangles,
        "boxes": boxes.tolist(),
        "resized": [[size, cv2.resize(image, size).ravel().tolist()] for size in sizes],
        "quad": quad.tolist(),
        "cropped": engine.get_crop_img_list(image, [quad])[0].ravel().tolist(),
    }


# A script that three one-layer networks can read. A line is a grey bar with a black foot, and its letters
# are blocks of colour.
LETTERS = {"r": (255, 0, 0), "g": (0, 255, 0), "b": (0, 0, 255), " ": (0, 0, 0)}
PITCH, HEIGHT = 18, 14


def toy_model() -> Path:
    folder = OUT / "model"
    folder.mkdir(exist_ok=True)
    g = Graph(12)
    g.save(folder / "det.onnx", g("Sigmoid", g("Conv", "x", np.full((1, 3, 1, 1), -3.0), [15.0])))

    g, rows = Graph(12), np.zeros((2, 3, 48, 1))
    rows[0, :, :24] = rows[1, :, 24:] = 2
    halves = g("Reshape", g("GlobalAveragePool", g("Conv", "x", rows)), [0, 2])
    g.save(folder / "cls.onnx", g("Softmax", halves))

    # Each class's logit falls with the squared distance from its colour. Grey and white are no letter.
    colours = np.array([(128, 128, 128), *LETTERS.values()]) / 127.5 - 1
    g, windows = Graph(12), np.zeros((5, 3, 48, 8))
    windows[:, :, 22:26, 3:5] = colours[:, :, None, None]
    logits = g("Conv", "x", windows, -4 * (colours**2).sum(1), strides=[48, 8])
    steps = g("Transpose", g("Squeeze", logits, axes=[2]), perm=[0, 2, 1])
    g.save(folder / "rec.onnx", g("Softmax", steps, axis=2), character="r\ng\nb")
    return folder


def toy_page(engine: Any) -> Json:
    """Lines at every turn. `words` holds the true middle of each word."""
    page, words = np.full((300, 420, 3), 255, np.uint8), {}
    lines = [
        ("rgb bbr", 20, 25, 0),
        ("gr rrgb g", 395, 42, 180),
        ("bg grr", 40, 90, 90),
        ("rb gggb", 90, 260, 270),
        ("brg gb", 170, 100, 20),
        ("ggr", 330, 180, 0),
        ("rr bgbg br", 190, 255, 0),
    ]
    for text, x, y, degrees in lines:
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        place = np.array([[cos, -sin, x], [sin, cos, y]])
        length = PITCH * len(text) + 8
        blocks = [((0, length, 0, HEIGHT), (128, 128, 128)), ((0, length, HEIGHT - 3, HEIGHT), (0, 0, 0))]
        blocks += [
            ((PITCH * at + 8, PITCH * (at + 1), 3, HEIGHT - 3), LETTERS[letter]) for at, letter in enumerate(text)
        ]
        for (left, right, top, bottom), colour in blocks:
            corners = np.array([[left, top, 1], [right, top, 1], [right, bottom, 1], [left, bottom, 1]]) @ place.T
            cv2.fillPoly(page, [corners.round().astype(np.int32)], colour)
        start = 0
        for word in text.split():
            words[word] = (place @ [PITCH * (start + len(word) / 2) + 4, HEIGHT / 2, 1]).round(1).tolist()
            start += len(word) + 1
    cv2.imwrite(str(OUT / "page.png"), page[..., ::-1])

    folder = toy_model()
    config = {name: {"use_cuda": False, "model_path": str(folder / f"{name}.onnx")} for name in ["det", "cls", "rec"]}
    engine.text_detector.infer, engine.text_cls.infer = OrtInferSession(config["det"]), OrtInferSession(config["cls"])
    engine.text_recognizer = type(engine.text_recognizer)(
        config["rec"] | {"rec_batch_num": 6, "rec_img_shape": [3, 48, 320]}
    )
    found = [[corners, text, float(score)] for corners, text, score in engine(str(OUT / "page.png"))[0]]
    assert sorted(line[1] for line in found) == sorted(line[0] for line in lines), found
    return {"lines": found, "words": words}


def main() -> None:
    OUT.mkdir(exist_ok=True)
    engine = RapidOCR()
    for name, content in [("networks", networks()), ("geometry", geometry(engine)), ("page", toy_page(engine))]:
        (OUT / f"{name}.json").write_text(json.dumps(content, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
