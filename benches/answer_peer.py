"""The peers' side of answer.py: text in, text out.

    answer_peer.py SETTING MODEL FOLDER INPUT BEAMS TOKENS THREADS [TEXTS]

With TEXTS it writes its outputs there, and then times as many runs as each line of standard input
says. Without, it prints them and ends, as a user's script would. It imports no more than it needs,
since its start is timed.

A setting is `transformers:BATCH`, or `ctranslate2:TYPE:WORKERS:BATCH`. BATCH is in tokens.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable

Answer = Callable[[list[str]], list[str]]


def with_ctranslate2(options: list[str], folder: str, beams: int, tokens: int, threads: int) -> Answer:
    # Its package would import these for its converters, which takes seconds.
    for unused in ("torch", "transformers", "huggingface_hub"):
        sys.modules[unused] = None  # type: ignore[assignment]
    import ctranslate2
    from tokenizers import Tokenizer

    kind, workers, batch = options[0], min(int(options[1]), threads), int(options[2])
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    translator = ctranslate2.Translator(
        f"{folder}/{kind}", compute_type=kind, inter_threads=workers, intra_threads=threads // workers
    )

    def answer(lines: list[str]) -> list[str]:
        rows = [encoding.tokens for encoding in tokenizer.encode_batch(lines)]
        found = translator.translate_batch(
            rows,
            beam_size=beams,
            max_batch_size=batch,
            batch_type="tokens",
            max_input_length=0,
            min_decoding_length=0,
            max_decoding_length=tokens,
        )
        ids = [[tokenizer.token_to_id(name) or 0 for name in result.hypotheses[0]] for result in found]
        return list(tokenizer.decode_batch(ids))

    return answer


def with_transformers(options: list[str], name: str, beams: int, tokens: int, threads: int) -> Answer:
    import torch
    import transformers

    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, attn_implementation="sdpa").eval()
    special = {key: getattr(model.config, key) for key in ("decoder_start_token_id", "eos_token_id", "pad_token_id")}
    model.generation_config = transformers.GenerationConfig(
        num_beams=beams, max_new_tokens=tokens, early_stopping=beams > 1, **special
    )

    @torch.inference_mode()
    def answer(lines: list[str]) -> list[str]:
        rows, texts = tokenizer(lines).input_ids, [""] * len(lines)
        waiting = sorted(range(len(lines)), key=lambda index: -len(rows[index]))
        while waiting:
            count = max(1, int(options[0]) // len(rows[waiting[0]]))
            batch, waiting = waiting[:count], waiting[count:]
            found = model.generate(**tokenizer.pad({"input_ids": [rows[i] for i in batch]}, return_tensors="pt"))
            for index, text in zip(batch, tokenizer.batch_decode(found, skip_special_tokens=True)):
                texts[index] = text
        return texts

    return answer


def main() -> None:
    setting, model, folder, path, *rest = sys.argv[1:]
    (peer, *options), (beams, tokens, threads) = setting.split(":"), map(int, rest[:3])
    if peer == "transformers":
        answer = with_transformers(options, model, beams, tokens, threads)
    else:
        answer = with_ctranslate2(options, folder, beams, tokens, threads)
    with open(path, encoding="utf-8") as file:
        lines = file.read().removesuffix("\n").split("\n")
    if not rest[3:]:
        print(*answer(lines), sep="\n", flush=True)
        return
    for runs in map(int, sys.stdin):
        start = time.perf_counter()
        texts = [answer(lines) for _ in range(runs)][-1]
        seconds = (time.perf_counter() - start) / runs
        with open(rest[3], "w", encoding="utf-8") as file:
            json.dump(texts, file)
        print(json.dumps({"seconds": seconds, "peak_bytes": 0}), flush=True)


if __name__ == "__main__":
    main()
