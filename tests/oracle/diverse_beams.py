"""Diverse beam search's outputs, for tests/parity.rs. transformers 5 no longer has it, so use 4.46:

python tests/oracle/diverse_beams.py    # after tiny_models.py
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import transformers

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
SEARCHES: list[dict[str, Any]] = [
    {"num_beams": 4, "num_beam_groups": 4, "diversity_penalty": 1.0},
    {"num_beams": 6, "num_beam_groups": 3, "diversity_penalty": 0.5, "length_penalty": 2.0, "early_stopping": True},
    {"num_beams": 4, "num_beam_groups": 2, "diversity_penalty": 3.0, "no_repeat_ngram_size": 2, "min_length": 4},
]


def main() -> None:
    cases = []
    texts = ["summarize: Figure 3 shows that the loss falls as the batch grows, and then stays flat.", "The bridge is"]
    for name in ("t5", "bart", "google-t5/t5-small", "facebook/bart-base"):
        if "/" in name:
            inputs = transformers.AutoTokenizer.from_pretrained(name)(texts).input_ids
        else:
            inputs = [[5, 9, 30, 77, 1], [44, 1], [3, 4, 5, 6, 7, 8, 9, 10, 1]]
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name if "/" in name else FIXTURES / name).eval()
        end = model.config.eos_token_id
        for search in SEARCHES:
            search = search | {"max_new_tokens": 22, "num_return_sequences": search["num_beams"]}
            outputs = []
            for ids in inputs:
                rows = model.generate(model.dummy_inputs["input_ids"].new_tensor([ids]), **search)[:, 1:].tolist()
                outputs.append([row[: row.index(end)] if end in row else row for row in rows])
            cases.append({"model": name, "search": search, "inputs": inputs, "outputs": outputs})
    (FIXTURES / "diverse_beams.json").write_text(json.dumps(cases, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
