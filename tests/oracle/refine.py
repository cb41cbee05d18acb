"""What transformers and SentencePiece compute for SentencePiece tokenizers and for chat refinement.

python tests/oracle/refine.py spiece    # a small SentencePiece model and its cases, for sal-data's tests
python tests/oracle/refine.py llama     # a tiny random Llama and its cases, for sal-refine's tests
python tests/oracle/refine.py smollm    # cases for SmolLM2-135M-Instruct
python tests/oracle/refine.py compare RUN.jsonl    # checks and times a run of the refine_speed example
"""

from __future__ import annotations

import argparse
import io
import json
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

import sentencepiece
import tokenizers
import torch
import transformers
from transformers.convert_slow_tokenizer import import_protobuf

ROOT = Path(__file__).resolve().parents[2]
SPIECE = ROOT / "crates/sal-data/tests/data/fixtures/spiece"
REFINE = ROOT / "crates/sal-refine/tests/refine/fixtures"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"

PAPER_PROMPT = (
    "The content I provide includes two sections, namely ‘paragraph’ and ‘mention’. ‘Paragraph’ and ‘mention’ are "
    "data related to figures or tables in a paper. According to the most mentioned figure in the ‘mention’ section, "
    "provide detailed information about this figure from the ‘paragraph’ section!"
)
CORPUS = [
    "Figure 3 shows the loss of each model over 10 epochs, and Table II lists the scores.",
    "The quick brown fox jumps over the lazy dog; isn't it (nearly) 4.5% faster?",
    "We plot the error against the size of the training set in Fig. 2b.",
    "Signs such as < and > or / and _ and | are text: 0123456789 [INST] {x}.",
]
TEXTS = [
    *CORPUS,
    "",
    " ",
    "  the   loss \t of\nthe model ",
    "ﬁgure ３ of the café, 日本語",
    "the loss<n>the error <n> the size",
    "the loss , isn 't it ?",
]
# The user's turn comes straight after a control token, is trimmed, and needs Jinja's white-space settings.
TEMPLATE = """{% for message in messages %}
    {% if message.role not in ['user', 'assistant'] %}
        {{ raise_exception('unknown role') }}
    {% endif %}
[{{ message.role.upper() }}]{{ bos_token }}{{ message['content'].strip() }}<|end|>
{% endfor %}
{% if add_generation_prompt %}{{ bos_token }} the answer:{% endif %}
"""


def write_rows(path: Path, rows: list[dict[str, Any]]) -> None:
    path.write_text("[\n" + ",\n".join(json.dumps(row, ensure_ascii=False) for row in rows) + "\n]\n")


def train_spiece(folder: Path) -> None:
    """Laid out as Pegasus's and T5's are, with a normalisation table of a few rules."""
    rules = folder / "rules.tsv"
    rules.write_text("FB01\t66 69\nFF13\t33\nFF1C\t3C\nFF1E\t3E\n9\t20\nA\t20\n")
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        vocab_size=90,
        hard_vocab_limit=False,
        character_coverage=1.0,
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
        user_defined_symbols=["<n>"],
        normalization_rule_tsv=str(rules),
        minloglevel=2,
    )
    proto = import_protobuf().ModelProto.FromString(model.getvalue())
    proto.normalizer_spec.ClearField("normalization_rule_tsv")
    (SPIECE / "spiece.model").write_bytes(proto.SerializeToString())


def spiece() -> None:
    SPIECE.mkdir(parents=True, exist_ok=True)
    rows: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        train_spiece(folder)
        shutil.copy(SPIECE / "spiece.model", folder)
        plain = sentencepiece.SentencePieceProcessor(model_file=str(SPIECE / "spiece.model"))
        added = {str(plain.get_piece_size() + 3): {"content": "日本", "special": False, "normalized": True}}
        configs: list[dict[str, Any]] = [
            {"tokenizer_class": "T5Tokenizer"},
            {"tokenizer_class": "T5Tokenizer", "extra_ids": 3, "added_tokens_decoder": added},
            {"tokenizer_class": "PegasusTokenizer"},
            {"tokenizer_class": "PegasusTokenizer", "offset": 5, "clean_up_tokenization_spaces": True},
        ]
        for config in configs:
            (folder / "tokenizer_config.json").write_text(json.dumps(config))
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
            ids = [tokenizer(text).input_ids for text in TEXTS]
            shift = config.get("offset", 103) if "Pegasus" in config["tokenizer_class"] else 0
            spelt = "the </s> <pad> ＜pad＞ <mask_1> <unk_2> <extra_id_0>"
            rows.append(
                {
                    "config": config,
                    "size": len(tokenizer),
                    "cases": list(zip(TEXTS, ids, tokenizer.decode(ids, skip_special_tokens=True), strict=True)),
                    "every_id": tokenizer.decode(list(range(len(tokenizer))), skip_special_tokens=True),
                    "spelt": [spelt, [piece + shift for piece in plain.encode(spelt)]],
                }
            )
    write_rows(SPIECE / "expected.json", rows)


def chat(model: Any, tokenizer: Any, message: str, limit: int) -> dict[str, Any]:
    turn = [{"role": "user", "content": message}]
    inputs = tokenizer.apply_chat_template(turn, add_generation_prompt=True, return_dict=True, return_tensors="pt")
    prompt = inputs["input_ids"][0].tolist()
    new = model.generate(**inputs, do_sample=False, max_new_tokens=limit)[0, len(prompt) :]
    reply = tokenizer.decode(new, skip_special_tokens=True).strip()
    return {"message": message, "prompt_ids": prompt, "new_tokens": len(new), "reply": reply}


def load(name: str | Path) -> tuple[Any, Any]:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model, transformers.AutoTokenizer.from_pretrained(name)


def llama() -> None:
    """Llama 2's kind of tokenizer, which marks only the start of a text, and Llama 3's rotations."""
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
    backend.decoder = tokenizers.decoders.Metaspace(prepend_scheme="first")
    special = ["<unk>", "<s>", "</s>", "<|end|>"]
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=120, special_tokens=special, show_progress=False)
    backend.train_from_iterator([*CORPUS, "USER\n"], trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, unk_token="<unk>", bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    )
    rope = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 64}
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=24,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=2048,
        initializer_range=0.3,
        rope_parameters=rope | {"low_freq_factor": 1.0, "high_freq_factor": 4.0},
    )
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(config).to(torch.bfloat16)
    model.generation_config.eos_token_id = [2, 3]
    folder = REFINE / "llama"
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    loaded = load(folder)
    write_rows(REFINE / "llama.json", [chat(*loaded, text, 40) for text in [*CORPUS, "the", " ".join(CORPUS * 2)]])


def smollm() -> None:
    mention = "Fig. 3 shows the validation loss of both models over 120 epochs."
    paragraph = f"We trained two models. {mention} The larger one converges faster. Table II lists their sizes."
    question = "What does the paragraph say about Figure 3?"
    record = f"{PAPER_PROMPT}\n\nparagraph: {paragraph}\n\nmention: {mention}\n\n{question}"
    loaded = load(SMOLLM)
    write_rows(REFINE / "smollm.json", [chat(*loaded, text, 32) for text in (record, "What is 2 + 2?")])


def compare(path: Path) -> None:
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    loaded = load(rows[0]["model"])
    chat(*loaded, "warm up", 2)
    start = time.perf_counter()
    results = [chat(*loaded, row["message"], row["max_new_tokens"]) for row in rows]
    seconds = time.perf_counter() - start
    for key in ("prompt_ids", "reply"):
        print(f"same {key}: {sum(a[key] == b[key] for a, b in zip(rows, results, strict=True))} of {len(rows)}")
    print(f"mean prompt tokens: {sum(len(result['prompt_ids']) for result in results) / len(rows):.0f}")
    print(f"mean new tokens: {sum(result['new_tokens'] for result in results) / len(rows):.0f}")
    ours = sum(row["seconds"] for row in rows)
    print(f"seconds a record: sal {ours / len(rows):.2f}, transformers {seconds / len(rows):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    makers = {"spiece": spiece, "llama": llama, "smollm": smollm}
    for name in makers:
        commands.add_parser(name)
    commands.add_parser("compare").add_argument("run", type=Path)
    args = parser.parse_args()
    if args.command == "compare":
        compare(args.run)
    else:
        REFINE.mkdir(parents=True, exist_ok=True)
        makers[args.command]()


if __name__ == "__main__":
    main()
