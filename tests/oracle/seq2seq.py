"""What transformers computes for a model, for tests/parity.rs to compare with.

    python tests/oracle/seq2seq.py MODEL OUT    # MODEL is a hub id or a folder

OUT gets expected.json and expected.safetensors.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from torch import Tensor

STORY = (
    "The old bridge over the river was closed on Monday after a lorry struck one of its stone piers. Engineers "
    "from the city said that repairs would take 14 weeks, and that a ferry would run every 20 minutes meanwhile. "
    "Shop owners on the island fear a poor summer, since most of their visitors come by car. "
)
PAIRS = [
    ("summarize: " + STORY * 5, STORY[:170]),
    ("translate English to German: The house is small.", "Das Haus ist klein."),
    ("question: what is the brand? context: dakota digital", "dakota"),
    ("translate English to French: " + STORY, "Le vieux pont sur la rivière a été fermé lundi."),
]
NEW_TOKENS = 30
# Each changes the model's own generation config.
SEARCHES: list[dict[str, Any]] = [
    {"num_beams": 1},
    {"num_beams": 1, "no_repeat_ngram_size": 2, "min_length": 5},
    {"num_beams": 4},
    {"num_beams": 3, "length_penalty": 2.0, "early_stopping": "never", "num_return_sequences": 3},
    {"num_beams": 4, "length_penalty": 0.5, "early_stopping": True, "no_repeat_ngram_size": 3, "min_length": 6},
]
CLIP, STEPS = 0.25, 10


def pad(rows: list[list[int]], fill: int) -> Tensor:
    return torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=fill)


def weights(model: Any, gradient: bool = False) -> dict[str, Tensor]:
    """Each distinct learned parameter's value or gradient."""
    learned = ((name, p) for name, p in model.named_parameters() if p.grad is not None)
    return {name: (p.grad if gradient else p).detach().clone() for name, p in learned}


def expect(name: str, out: Path) -> None:
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32).eval()
    if model.config.model_type == "pegasus":
        # Its sinusoids are meant to be fixed, but from_pretrained makes them learnable.
        for stack in (model.model.encoder, model.model.decoder):
            stack.embed_positions.requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    lines = [source for source, _ in PAIRS]
    inputs = [ids[:329] + ids[-1:] if len(ids) > 330 else ids for ids in tokenizer(lines).input_ids]
    labels = [ids[:39] + ids[-1:] if len(ids) > 40 else ids for ids in tokenizer([t for _, t in PAIRS]).input_ids]
    assert max(map(len, inputs)) > 300 and max(map(len, labels)) > 20
    ids, padded_labels = pad(inputs, -1), pad(labels, -100)
    batch = {"input_ids": ids.clamp(min=0), "attention_mask": ids >= 0, "labels": padded_labels}

    lines = [line[:400] for line in lines] + ["red cat", "blue sky sea boat moon", "apple"]
    searches = []
    for search in SEARCHES:
        search = search | {"max_new_tokens": NEW_TOKENS}
        rows = [model.generate(**tokenizer(line, return_tensors="pt"), **search) for line in lines]
        searches.append(
            {"search": search, "texts": [tokenizer.batch_decode(r, skip_special_tokens=True) for r in rows]}
        )

    tensors: dict[str, Tensor] = {}
    # At the higher rate bart-base learns the batch by heart, and a loss near zero is mostly rounding.
    rate = 1e-5 if name.endswith("bart-base") else 1e-4
    optimizer = torch.optim.Adam(model.parameters(), rate)
    losses, norms = [], []
    for step in range(STEPS):
        output = model(**batch)
        optimizer.zero_grad()
        output.loss.backward()
        if step == 0:
            tensors["logits"] = output.logits[padded_labels != -100].detach()
            tensors |= {f"gradient.{name}": value for name, value in weights(model, gradient=True).items()}
        losses.append(output.loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP).item())
        optimizer.step()
    tensors |= {f"trained.{name}": value for name, value in weights(model).items()}

    out.mkdir(parents=True, exist_ok=True)
    save_file(tensors, out / "expected.safetensors")
    facts = {
        "inputs": inputs,
        "labels": labels,
        "rate": rate,
        "losses": losses,
        "gradient_norms": norms,
        "lines": lines,
        "searches": searches,
    }
    (out / "expected.json").write_text(json.dumps(facts) + "\n")


if __name__ == "__main__":
    expect(sys.argv[1], Path(sys.argv[2]))
