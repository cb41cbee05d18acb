"""SaL in plain PyTorch: one batch's loss and every gradient, for tests/sal.rs.

python tests/oracle/sal.py    # after tiny_models.py
"""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import save_file
from torch import Tensor

MODEL = Path(__file__).resolve().parents[1] / "fixtures/t5"
Box = list[float] | None
RECORDS: list[dict[str, Any]] = [
    {
        "question": "Which word is nearest to cat?",
        # Three votes score 0.9 and seven score 1. Either may be drawn.
        "answers": ["Dog"] * 3 + ["red 42"] * 7,
        "words": [
            ["CAT", [0.1, 0.1, 0.2, 0.15]],
            ["dog", [0.25, 0.1, 0.3, 0.2]],
            ["x42", [0.7, 0.8, 1.0, 1.0]],
            ["sun", None],
            ["red", [0.5, 0.0, 0.6, 0.1]],
        ],
        "objects": [["tree", [0.0, 0.3, 0.5, 0.9]], ["blue car", [0.6, 0.5, 0.9, 0.7]]],
    },
    {"question": "what?", "answers": ["moon"], "words": [], "objects": []},
    {"question": "which sea?", "answers": ["sky 7"], "words": [["sky", [0.4, 0.4, 0.5, 0.5]]] * 2, "objects": []},
]
SOFT_SCORES = [{"dog": 0.9, "red 42": 1.0}, {"moon": 1.0}, {"sky 7": 1.0}]
# Of the words' features, the objects' and the patches.
WIDTHS, PATCHES = (6, 5, 3), 2


def feature(example: int, kind: int, row: int) -> list[float]:
    return [((7 * example + 5 * kind + 3 * row + column * column) % 11 - 5) / 4 for column in range(WIDTHS[kind])]


class Sal:
    def __init__(self, separation: str, visual: bool = False) -> None:
        self.t5 = transformers.AutoModelForSeq2SeqLM.from_pretrained(MODEL, attn_implementation="eager").eval()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
        self.separation, self.visual = separation, visual
        width, heads = self.t5.config.d_model, self.t5.config.num_heads
        shapes: dict[str, tuple[int, ...]] = {"scp.table": (32, heads), "fusion.segment.weight": (3, width)}
        for kind in ("ocr", "object"):
            term = f"fusion.{kind}.box"
            shapes |= {
                f"{term}.linear.weight": (width, 4),
                f"{term}.linear.bias": (width,),
                f"{term}.norm.weight": (width,),
            }
        if visual:
            shapes["fusion.segment.weight"] = (4, width)
            for term, inputs in (("ocr.feature", WIDTHS[0]), ("object.feature", WIDTHS[1]), ("patch", WIDTHS[2])):
                shapes |= {
                    f"fusion.{term}.linear.weight": (width, inputs),
                    f"fusion.{term}.linear.bias": (width,),
                    f"fusion.{term}.norm.weight": (width,),
                }
        generator = torch.Generator().manual_seed(1)
        self.own = {name: torch.randn(shape, generator=generator).requires_grad_() for name, shape in shapes.items()}

    def pieces(self, text: str) -> list[int]:
        return list(self.tokenizer(text.lower(), add_special_tokens=False).input_ids)

    def term(self, name: str, values: Box) -> Tensor | float:
        if values is None:
            return 0.0
        weight, bias, gain = (self.own[f"fusion.{name}.{n}"] for n in ("linear.weight", "linear.bias", "norm.weight"))
        return F.rms_norm(weight @ torch.tensor(values) + bias, gain.shape, gain, 1e-6)

    def source(self, record: dict[str, Any]) -> tuple[Tensor, Tensor]:
        """The embeddings, and the encoder's whole bias."""
        table, segments = self.t5.shared.weight, self.own["fusion.segment.weight"]
        separator = self.tokenizer.convert_tokens_to_ids("<extra_id_0>")
        ending = [separator] if self.separation == "tss" else []
        rows = [table[piece] + segments[0] for piece in self.pieces("question: " + record["question"]) + [1]]
        cells: list[tuple[int, ...] | None] = [None] * len(rows)
        steps = [1] * len(rows)
        for segment, prefix, kind, key in ((1, "context:", "ocr", "words"), (2, "objects:", "object", "objects")):
            if kind == "object" and not record[key]:
                continue
            for index, (text, box) in enumerate([(prefix, None), *record[key]]):
                pieces = self.pieces(text) + ending
                seen = feature(RECORDS.index(record), segment - 1, index - 1) if self.visual and index > 0 else None
                added = segments[segment] + self.term(f"{kind}.box", box) + self.term(f"{kind}.feature", seen)
                rows += [table[piece] + added for piece in pieces]
                if self.separation == "tag" and index > 0:
                    rows[-1] = rows[-1] + table[separator]
                steps += [5 if self.separation == "index" and index > 1 else 1] + [1] * (len(pieces) - 1)
                cell = (
                    tuple(min(int(11 * (box[i] + box[i + 2]) / 2), 10) for i in (0, 1))
                    if box and kind == "ocr"
                    else None
                )
                cells += [cell] * len(pieces)

        for patch in range(PATCHES * self.visual):
            rows.append(segments[3] + self.term("patch", feature(RECORDS.index(record), 2, patch)))
            steps.append(1)
            cells.append(None)

        attention = self.t5.encoder.block[0].layer[0].SelfAttention
        positions = torch.tensor(steps).cumsum(0)
        line = attention.relative_attention_bias(attention._relative_position_bucket(positions - positions[:, None]))
        scp, none = self.own["scp.table"], torch.zeros(self.t5.config.num_heads)
        circles = [torch.stack([scp[int(2 * math.dist(a, b))] if a and b else none for b in cells]) for a in cells]
        return torch.stack(rows), (line + torch.stack(circles)).permute(2, 0, 1)

    def loss(self, drawn: list[str]) -> Tensor:
        total, live = torch.zeros(()), 0
        for record, answer, scores in zip(RECORDS, drawn, SOFT_SCORES):
            embeddings, bias = self.source(record)
            self.t5.encoder.block[0].layer[0].SelfAttention.compute_bias = lambda *_, bias=bias, **__: bias[None]
            labels = torch.tensor(self.pieces(answer) + [1])
            logits = self.t5(inputs_embeds=embeddings[None], labels=labels[None]).logits[0]
            targets = F.one_hot(labels, logits.shape[1]).float()
            for other, score in scores.items():
                targets[0, self.pieces(other)[0]] = score
            total = total + F.binary_cross_entropy_with_logits(logits, targets, reduction="sum")
            live += len(labels)
        return total / live


def expect(cases: list[tuple[str, str]], visual: bool) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for separation, first in cases:
        sal = Sal(separation, visual)
        loss = sal.loss([first, "moon", "sky 7"])
        loss.backward()
        own = {f"sal.{name}": value for name, value in sal.own.items()}
        tensors |= {name: value.detach() for name, value in own.items()}
        tensors[f"{separation}.{first}.loss"] = loss.detach()
        for name, value in [*sal.t5.named_parameters(), *own.items()]:
            assert value.grad is not None, name
            tensors[f"{separation}.{first}.{name}"] = value.grad
    return tensors


def main() -> None:
    cases = [("tss", "dog"), ("tss", "red 42"), ("tag", "red 42"), ("index", "red 42")]
    save_file(expect(cases, visual=False), MODEL / "sal_expected.safetensors")
    save_file(expect(cases[:1], visual=True), MODEL / "sal_visual_expected.safetensors")
    (MODEL / "sal_records.json").write_text(json.dumps(RECORDS) + "\n")


if __name__ == "__main__":
    main()
