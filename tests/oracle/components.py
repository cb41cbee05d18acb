"""Writes the test fixtures of sal-scp, sal-tss and sal-fusion.

Run `python tests/oracle/components.py`. It needs torch, transformers and the tokenizer
of t5-small. Everything is computed the plain way, token by token and in float64, so it
shares no shortcut with the crates.
"""

import json
import math
import random
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoTokenizer

CRATES = Path(__file__).resolve().parents[2] / "crates"

Json = dict[str, Any]
Box = list[float]


def write(crate: str, fixture: Json) -> None:
    """Writes one fixture, with a line for each case."""
    compact: Json = {"separators": (",", ":"), "ensure_ascii": False}
    shared = {key: value for key, value in fixture.items() if key != "cases"}
    cases = ",\n".join(json.dumps(case, **compact) for case in fixture["cases"])
    text = f'{{"shared":{json.dumps(shared, **compact)},\n"cases":[\n{cases}\n]}}\n'
    path = CRATES / crate / "tests" / "fixtures" / "oracle.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def noise(*shape: int) -> Tensor:
    """Unit-variance values that are short to write down, and never zero."""
    values = torch.randn(*shape, dtype=torch.float64).round(decimals=2)
    return values.where(values != 0, 0.01)


def flat(tensor: Tensor) -> list[float]:
    return [float(f"{value:.7g}") for value in tensor.flatten().tolist()]


def random_box() -> Box:
    x, y = random.uniform(0, 0.9), random.uniform(0, 0.9)
    corners = [x, y, x + random.uniform(0, 0.2), y + random.uniform(0, 0.1)]
    return [round(corner, 4) for corner in corners]


# Spatial Circle Position


def scp_case(grid: int, scale: float, heads: int, batch: list[list[Box | None]]) -> Json:
    tokens = max(map(len, batch))
    padded = [row + [None] * (tokens - len(row)) for row in batch]
    has_box = torch.tensor([[box is not None for box in row] for row in padded])
    boxes = torch.tensor([[box or [0.0] * 4 for box in row] for row in padded])
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2
    cells = (centres * grid).floor().clamp(0, grid - 1).double()
    distances = (cells[:, :, None] - cells[:, None]).square().sum(-1).sqrt()

    rows = max(32, int(scale * math.hypot(grid - 1, grid - 1)) + 1)
    table = noise(rows, heads).requires_grad_()
    bias = nn.functional.embedding((distances * scale).long(), table)
    bias = bias.permute(0, 3, 1, 2) * (has_box[:, :, None] & has_box[:, None])[:, None]
    upstream = noise(*bias.shape)
    (grad,) = torch.autograd.grad(bias, table, upstream)
    return {
        "config": {"grid": grid, "scale": scale},
        "heads": heads,
        "boxes": batch,
        "table": flat(table),
        "bias": flat(bias),
        "upstream": flat(upstream),
        "table_grad": flat(grad),
    }


def scp() -> Json:
    edges: list[Box | None] = [
        [0.0, 0.0, 0.0, 0.0],
        [1.0, 1.0, 1.0, 1.0],
        [0.3, 0.4, 0.32, 0.42],  # Cell (3, 4) of 11: exactly 5 from the first.
        None,
        [-0.3, 0.9, 0.1, 1.4],
        [0.8, 0.6, 0.2, 0.4],
    ]
    scattered: list[Box | None] = [None, *(random_box() for _ in range(7)), None]
    batch = [edges, scattered, [], [None, random_box()]]
    settings = [(11, 2.0, 3), (11, 5.0, 2), (1, 2.0, 1), (24, 1.5, 1)]
    return {"cases": [scp_case(*setting, batch) for setting in settings]}


# Text Semantic Separation


@dataclass
class Piece:
    id: int
    segment: str
    word: int | None = None
    tagged: bool = False
    step: int = 1  # Its distance from the position before it.


class Tss:
    """Lays out each segment in full, then drops whole words until it fits."""

    def __init__(self) -> None:
        self.tokenizer: Any = AutoTokenizer.from_pretrained("google-t5/t5-small")
        self.separator: int = self.tokenizer.get_vocab()["<extra_id_0>"]
        self.seen: dict[str, list[int]] = {}

    def encode(self, text: str) -> list[int]:
        self.seen[text] = self.tokenizer(text, add_special_tokens=False).input_ids
        return self.seen[text]

    def question(self, text: str, budget: int) -> tuple[list[Piece], int]:
        """Tokenises the question as one text, where the crate goes word by word."""
        words = text.split()
        for word in ["question:", *words]:
            self.encode(word)
        for kept in range(len(words), -1, -1):
            ids = self.tokenizer(" ".join(["question:", *words[:kept]])).input_ids
            if len(ids) <= budget:
                return [Piece(i, "question") for i in ids], len(words) - kept
        raise ValueError("the budget does not hold the prefix")

    def regions(self, segment: str, words: list[str], budget: int, config: Json) -> tuple[list[Piece], int]:
        mode = config["separation"]
        separator = [self.separator] if mode == "tss" else []
        prefix = self.encode("context:" if segment == "ocr" else "objects:")
        groups = [[Piece(i, segment) for i in prefix + separator]]
        for index, word in enumerate(words):
            if not word.strip() or not self.encode(word.strip()):
                continue
            group = [Piece(i, segment, index) for i in self.encode(word.strip()) + separator]
            group[-1].tagged = mode == "tag"
            if mode == "index" and len(groups) > 1:
                group[0].step += config["index_gap"]
            groups.append(group)
        cut = 0
        while sum(map(len, groups)) > budget:
            groups.pop()
            cut += 1
        if segment == "object" and len(groups) == 1:
            return [], cut
        return [piece for group in groups for piece in group], cut

    def case(self, settings: Json, question: str, ocr: list[str], objects: list[str]) -> Json:
        config: Json = {"separation": "tss", "index_gap": 4, "lowercase": True}
        config |= {"question_tokens": 45, "ocr_tokens": 350, "object_tokens": 250}
        config |= {"ocr": True, "objects": True} | settings
        fold = str.lower if config["lowercase"] else str
        parts = [self.question(fold(question), config["question_tokens"])]
        for segment, switch, words in [
            ("ocr", "ocr", ocr),
            ("object", "objects", objects),
        ]:
            folded = [fold(word) for word in words]
            budget = config[f"{segment}_tokens"]
            parts.append(self.regions(segment, folded, budget, config) if config[switch] else ([], 0))
        pieces = [piece for part, _ in parts for piece in part]
        return {
            "config": settings,
            "question": question,
            "ocr": ocr,
            "objects": objects,
            "ids": [piece.id for piece in pieces],
            "positions": [end - 1 for end in accumulate(piece.step for piece in pieces)],
            "segments": [piece.segment for piece in pieces],
            "words": [piece.word for piece in pieces],
            "tagged": [index for index, piece in enumerate(pieces) if piece.tagged],
            "cut": [cut for _, cut in parts],
        }


def tss() -> Json:
    oracle = Tss()
    question = "What's  the NUMBER left of Schloßstraße?"
    ocr = [
        "STOP",
        " ",
        "Coca-Cola",
        "\u200b",
        "12:45",
        "",
        "CAFÉ",
        " fine food ",
        "日本",
        "a",
    ]
    objects = ["traffic light", "", "Signboard", "bus"]
    tight = {"question_tokens": 13, "ocr_tokens": 12, "object_tokens": 7}
    settings: list[Json] = [{}, {"lowercase": False}, {"objects": False}]
    settings += [
        {"ocr": False, "objects": False},
        {"separation": "index", "index_gap": 9},
    ]
    for mode in ["tss", "none", "tag", "index"]:
        settings += [{"separation": mode}, {"separation": mode} | tight]
    cases = [oracle.case(setting, question, ocr, objects) for setting in settings]
    cases.append(oracle.case({}, "", [], []))
    cases.append(oracle.case({}, question, [" "], ["", "\u200b"]))
    cases.append(oracle.case({}, "why " * 50, ["stop"] * 180, ["bus"] * 130))
    names = {"</s>": oracle.tokenizer.eos_token_id, "<extra_id_0>": oracle.separator}
    return {"pieces": oracle.seen, "names": names, "cases": cases}


# Fusion

WIDTH = 6
INPUT_WIDTHS = {
    "ocr.box": 4,
    "object.box": 4,
    "ocr.feature": 7,
    "object.feature": 3,
    "patch": 5,
}
LAYOUT = ["x1", "y1", "x2", "y2", "width", "height"]
SEGMENTS = ["question", "ocr", "object", "patch"]


def stored(tensor: Tensor) -> Json:
    """A tensor with its shape. Of a layout table, only the rows that are not zero."""
    if tensor.shape[0] < 1000:
        return {"shape": list(tensor.shape), "values": flat(tensor)}
    rows = tensor.any(1).nonzero().flatten()
    return {
        "shape": list(tensor.shape),
        "rows": rows.tolist(),
        "values": flat(tensor[rows]),
    }


def layout_rows(box: Box) -> list[int]:
    corners = torch.tensor(box)
    fractions = torch.cat([corners, corners[2:] - corners[:2]])
    return [int(row) for row in (fractions * 1000).floor().clamp(0, 999)]


def fuse_token(tensors: dict[str, Tensor], case: Json, boxes: Json, index: int) -> Tensor:
    config = case["config"]
    segment, region = case["tokens"][index]

    def term(name: str, x: Tensor) -> Tensor:
        x = nn.functional.linear(x, tensors[f"{name}.linear.weight"], tensors[f"{name}.linear.bias"])
        return nn.functional.rms_norm(x, [WIDTH], tensors[f"{name}.norm.weight"], eps=1e-6)

    word = tensors["words"][index]
    visual = torch.zeros_like(word)
    if index in case["tagged"]:
        word = word + tensors["tag"]
    if segment == "patch":
        word, visual = torch.zeros_like(word), term("patch", tensors["patches"][region])
    elif segment != "question":
        if config["word_projection"]:
            word = (torch.eye(WIDTH) + tensors[f"{segment}.word.offset"]) @ word
        box = None if region is None else boxes[segment][region]
        if box and config[f"{segment}_boxes"]:
            visual = visual + term(f"{segment}.box", torch.tensor(box, dtype=torch.float64))
        if box and config["layout"] and segment == "ocr":
            for name, row in zip(LAYOUT, layout_rows(box), strict=True):
                visual = visual + tensors[f"ocr.layout.{name}"][row]
        lacks_feature = region is None or [segment, region] in case["without_features"]
        if config[f"{segment}_features"] and not lacks_feature:
            visual = visual + term(f"{segment}.feature", tensors[f"{segment}_features"][region])
    if case["dropout"]:
        visual = visual * tensors["dropout_mask"][index]
    if config["segment"]:
        word = word + tensors["segment.weight"][SEGMENTS.index(segment)]
    return word + visual


def fusion() -> Json:
    boxes: Json = {
        "ocr": [
            random_box(),
            None,
            [-0.02, 0.5, 1.0, 0.4],
            random_box(),
            random_box(),
            None,
        ],
        "object": [random_box(), [0.0, 0.0, 1.0, 1.0]],
    }
    # Two examples. No token points at OCR region 3, as if a budget had cut it.
    layout: list[tuple[str, list[int | None]]] = [
        ("question", [None, None]),
        ("ocr", [None, 0, 0, 0, 1, 1, 2]),
        ("object", [None, 1, 1, 0]),
        ("patch", [0, 1]),
        ("question", [None]),
        ("ocr", [None, 5, 4, 4]),
        ("patch", [3]),
    ]
    tokens = [[segment, region] for segment, regions in layout for region in regions]

    tensors = {
        "segment.weight": noise(4, WIDTH),
        "tag": noise(WIDTH),
        "patches": noise(4, 5),
    }
    tensors |= {
        "words": noise(len(tokens), WIDTH),
        "upstream": noise(len(tokens), WIDTH),
    }
    tensors["dropout_mask"] = (torch.rand(len(tokens), WIDTH) > 0.5) * 2.0
    for name, width in INPUT_WIDTHS.items():
        tensors[f"{name}.linear.weight"] = noise(WIDTH, width)
        tensors |= {
            f"{name}.linear.bias": noise(WIDTH),
            f"{name}.norm.weight": noise(WIDTH),
        }
    for name in ["linear.weight", "linear.bias"]:
        # Small enough for the norm's epsilon to matter.
        tensors[f"object.box.{name}"] /= 1000
        tensors[f"object.feature.{name}"] /= 1000
    for kind, regions in boxes.items():
        tensors[f"{kind}.word.offset"] = noise(WIDTH, WIDTH)
        tensors[f"{kind}_features"] = noise(len(regions), INPUT_WIDTHS[f"{kind}.feature"])
    for table, name in enumerate(LAYOUT):
        tensors[f"ocr.layout.{name}"] = torch.zeros(1000, WIDTH, dtype=torch.float64)
        for box in filter(None, boxes["ocr"]):
            tensors[f"ocr.layout.{name}"][layout_rows(box)[table]] = noise(WIDTH)

    def case(name: str, on: str, **options: Any) -> Json:
        switches = "ocr_boxes ocr_features object_boxes object_features patches segment layout"
        config: Json = {key: key in on.split() for key in [*switches.split(), "word_projection"]}
        config |= {"ocr_feature_width": 7, "object_feature_width": 3, "patch_width": 5}
        kept = [token for token in tokens if config["patches"] or token[0] != "patch"]
        result: Json = {
            "name": name,
            "config": config,
            "tokens": kept,
            "dropout": False,
        }
        result |= {"tagged": [], "without_features": []} | options

        leaves = {key: value.clone() for key, value in tensors.items()}
        leaves["words"] = leaves["words"][: len(kept)]
        leaves["segment.weight"] = leaves["segment.weight"][: 3 + config["patches"]]
        for key in leaves.keys() - {"upstream", "dropout_mask"}:
            leaves[key].requires_grad_()
        output = torch.stack([fuse_token(leaves, result, boxes, i) for i in range(len(kept))])
        torch.autograd.backward(output, leaves["upstream"][: len(kept)])
        grads = {key: stored(leaf.grad) for key, leaf in leaves.items() if leaf.grad is not None}
        return result | {"output": stored(output), "grads": grads}

    default = "ocr_boxes object_boxes segment"
    paper = f"{default} ocr_features object_features"
    cases = [
        case("default", default),
        case("paper", paper, dropout=True),
        case("words only", ""),
        case("OCR features only", "ocr_features"),
        case("object features only", "object_features"),
        case("ViT", "ocr_boxes patches segment", dropout=True),
        case("layout", "layout"),
        case("tag", default, tagged=[5, 7, 8, 11]),
        case(
            "everything",
            f"{paper} patches word_projection layout",
            dropout=True,
            tagged=[5, 7, 8, 11],
            without_features=[["ocr", 0], ["ocr", 5], ["object", 1]],
        ),
    ]
    return {
        "boxes": boxes,
        "tensors": {k: stored(v) for k, v in tensors.items()},
        "cases": cases,
    }


def main() -> None:
    for crate, fixture in [("sal-scp", scp), ("sal-tss", tss), ("sal-fusion", fusion)]:
        random.seed(0)
        torch.manual_seed(0)
        write(crate, fixture())


if __name__ == "__main__":
    main()
