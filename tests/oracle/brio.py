"""Writes the test fixture of sal-brio.

Run `python tests/oracle/brio.py`. It needs torch. The loss is computed example by example
and pair by pair, in float64, so it shares no shortcut with the crate.
"""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

FIXTURE = Path(__file__).resolve().parents[2] / "crates/sal-brio/tests/fixtures/oracle.json"
CROSS_ENTROPY = 2.5


@dataclass(frozen=True)
class Config:
    alpha: float = 0.6
    scale: float = 0.01
    margin: float = 0.001
    reduction: str = "mean_per_gap"
    ranking_weight: float = 10.0
    cross_entropy_weight: float = 0.1


@dataclass(frozen=True)
class Example:
    lengths: list[int]
    qualities: list[float]
    # One letter a candidate; the same letter marks identical candidates.
    marks: str


BATCH = [
    Example([3, 1, 5, 2], [0.2, 0.9, 0.1, 0.5], "abcd"),
    Example([2], [0.3], "a"),
    Example([2, 4, 1, 3, 2, 6], [0.0, 0.4, 0.0, 0.7, 0.4, -1.0], "abcdef"),
    Example([], [], ""),
    Example([2, 3, 2, 1], [0.8, 0.3, 0.6, 0.1], "abac"),
    Example([1, 2], [0.5, 0.5], "ab"),
]


def example_loss(scores: Tensor, example: Example, config: Config) -> Tensor:
    order = sorted(range(len(scores)), key=lambda candidate: -example.qualities[candidate])
    by_gap: dict[int, list[Tensor]] = defaultdict(list)
    for i, better in enumerate(order):
        for j, worse in enumerate(order):
            tied = example.qualities[better] == example.qualities[worse]
            if i < j and not tied and example.marks[better] != example.marks[worse]:
                by_gap[j - i].append(
                    torch.nn.functional.margin_ranking_loss(
                        config.scale * scores[better],
                        config.scale * scores[worse],
                        torch.ones(()),
                        margin=(j - i) * config.margin,
                    )
                )
    reduce = torch.sum if config.reduction == "sum" else torch.mean
    return sum((reduce(torch.stack(costs)) for costs in by_gap.values()), torch.zeros(()))


def case(config: Config) -> dict[str, Any]:
    lengths = [length for example in BATCH for length in example.lengths]
    log_probs = (-3 * torch.rand(sum(lengths))).round(decimals=3).requires_grad_()
    scores = torch.stack([tokens.sum() / len(tokens) ** config.alpha for tokens in log_probs.split(lengths)])
    by_example = scores.split([len(example.lengths) for example in BATCH])
    ranking = torch.stack([example_loss(own, example, config) for own, example in zip(by_example, BATCH)]).mean()
    total = config.cross_entropy_weight * CROSS_ENTROPY + config.ranking_weight * ranking
    total.backward()
    assert log_probs.grad is not None
    return {
        "config": asdict(config),
        "examples": [asdict(example) for example in BATCH],
        "log_probs": log_probs.tolist(),
        "cross_entropy": CROSS_ENTROPY,
        "scores": scores.tolist(),
        "ranking": ranking.item(),
        "total": total.item(),
        "gradient": log_probs.grad.tolist(),
    }


def main() -> None:
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    configs = [
        Config(),
        Config(reduction="sum"),
        Config(alpha=1, scale=1, margin=0.3, reduction="sum", ranking_weight=100, cross_entropy_weight=1),
        Config(alpha=2, scale=0.5, margin=0.05, cross_entropy_weight=0),
        Config(alpha=0, margin=0),
    ]
    cases = ",\n".join(json.dumps(case(config), separators=(",", ":")) for config in configs)
    FIXTURE.write_text(f"[\n{cases}\n]\n", encoding="utf-8")


if __name__ == "__main__":
    main()
