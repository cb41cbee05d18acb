"""A whole BRIO step in plain PyTorch: the loss and every gradient, for tests/caption.rs.

python tests/oracle/brio_step.py    # after tiny_models.py
"""

from __future__ import annotations

from pathlib import Path

import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import save_file
from torch import Tensor

MODEL = Path(__file__).resolve().parents[1] / "fixtures/bart"
# The input, the reference, and the distinct candidates from best to worst.
EXAMPLES = [
    ("ocr: sea mentions: red boat", "red boat on sea", ["red boat on sea", "red boat on sky", "red boat", "cat dog"]),
    ("paragraph: sun", "sun star", []),
    ("mentions: blue sky", "blue sky moon", ["blue sky", "moon"]),
]
ALPHA, SCALE, MARGIN, RANKING_WEIGHT, CROSS_ENTROPY_WEIGHT = 0.6, 0.01, 0.001, 10.0, 0.1


def main() -> None:
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(MODEL).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)

    def losses(source: str, target: str, smoothing: float) -> Tensor:
        inputs, labels = (tokenizer(text, return_tensors="pt").input_ids for text in (source, target))
        logits = model(input_ids=inputs, labels=labels).logits[0]
        return F.cross_entropy(logits, labels[0], reduction="none", label_smoothing=smoothing)

    cross_entropy = torch.cat([losses(source, reference, 0.1) for source, reference, _ in EXAMPLES]).mean()
    ranking = torch.zeros(())
    for source, _, candidates in EXAMPLES:
        scores = [-SCALE * each.sum() / len(each) ** ALPHA for each in (losses(source, c, 0.0) for c in candidates)]
        for gap in range(1, len(scores)):
            hinges = [F.relu(worse - better + gap * MARGIN) for better, worse in zip(scores, scores[gap:])]
            ranking = ranking + torch.stack(hinges).mean() / len(EXAMPLES)
    assert ranking > 0
    loss = RANKING_WEIGHT * ranking + CROSS_ENTROPY_WEIGHT * cross_entropy
    loss.backward()
    gradients = {name: value.grad for name, value in model.named_parameters()}
    save_file({"loss": loss.detach(), **gradients}, MODEL / "brio_expected.safetensors")


if __name__ == "__main__":
    main()
