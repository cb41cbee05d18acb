"""Makes the tiny models in tests/fixtures, and what transformers computes for them.

    python tests/oracle/tiny_models.py

Each starts from random weights and briefly learns to copy words, so that its outputs vary and end.
"""

from __future__ import annotations

import random
import re
import shutil
import string
from pathlib import Path
from typing import Any

import torch
import transformers
from seq2seq import expect, pad

ROOT = Path(__file__).resolve().parents[2]


def make_tokenizer() -> Any:
    """T5's kind of tokenizer, with letters and the words of the generated scenes as its pieces."""
    scenes = (ROOT / "crates/sal-data/src/scenes.rs").read_text()
    words = re.findall(r'"([a-z]+)"', scenes[scenes.index("= [") : scenes.index("];", scenes.index("= ["))])
    words += ["question", "context", "objects", "which", "word", "is", "nearest", "to"]
    letters = "▁:?.," + string.ascii_lowercase + string.digits
    pieces = [(name, 0.0) for name in ("<pad>", "</s>", "<unk>")] + [(f"▁{word}", -2.0) for word in words]
    pieces += [(letter, -5.0) for letter in letters] + [("<extra_id_0>", 0.0)]
    return transformers.T5Tokenizer(vocab=pieces, extra_ids=1)


def learn_to_copy(model: Any, first_word: int, end: list[int]) -> None:
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(250):
        rows = [random.choices(range(first_word, first_word + 100), k=random.randint(1, 8)) + end for _ in range(32)]
        ids = pad(rows, -1)
        optimizer.zero_grad()
        model(input_ids=ids.clamp(min=0), attention_mask=ids >= 0, labels=pad(rows, -100)).loss.backward()
        optimizer.step()


def main() -> None:
    tokenizer = make_tokenizer()
    t5 = {
        "vocab_size": 160,
        "d_model": 16,
        "d_kv": 8,
        "d_ff": 24,
        "num_heads": 3,
        "num_layers": 2,
        "decoder_start_token_id": 0,
    }
    flan = t5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_decoder_layers": 1}
    # The sources are several blocks long, and no multiple of the block.
    shared: dict[str, float] = {"vocab_size": 160, "d_model": 16, "max_position_embeddings": 512, "init_std": 0.2}
    shared |= {"encoder_layers": 2, "encoder_attention_heads": 2, "encoder_ffn_dim": 24}
    shared |= {"decoder_layers": 1, "decoder_attention_heads": 4, "decoder_ffn_dim": 20}
    shared |= {"pad_token_id": 0, "eos_token_id": 1, "forced_eos_token_id": 1}
    configs = {
        "t5": transformers.T5Config(**t5),
        "flan": transformers.T5Config(**flan),
        "pegasus_x": transformers.PegasusXConfig(
            **shared, num_global_tokens=3, block_size=14, activation_function="relu"
        ),
        "pegasus": transformers.PegasusConfig(**shared, scale_embedding=True),
        "bart": transformers.BartConfig(**shared, bos_token_id=2, decoder_start_token_id=1),
    }
    for name, config in configs.items():
        random.seed(0)
        torch.manual_seed(0)
        model = transformers.AutoModelForSeq2SeqLM.from_config(config).eval()
        if name == "flan":
            model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.shared.weight) / 4)
        if name == "pegasus":
            for stack in (model.model.encoder, model.model.decoder):
                stack.embed_positions.requires_grad_(False)
        if name in ("pegasus", "bart"):
            model.final_logits_bias.normal_(std=0.5)
        learn_to_copy(model, 3, [1])

        # Between them, the models are saved in each layout that users have.
        out = ROOT / "tests/fixtures" / name
        shutil.rmtree(out, ignore_errors=True)
        model.save_pretrained(out, max_shard_size="40KB" if name == "bart" else "1GB")
        if name == "pegasus_x":
            (out / "model.safetensors").unlink()
            torch.save(model.state_dict(), out / "pytorch_model.bin")
        tokenizer.save_pretrained(out)
        expect(str(out), out)


if __name__ == "__main__":
    main()
