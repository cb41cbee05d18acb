"""Times `sal score rouge` beside Google's rouge_score, after checking that they agree.

The pairs are real captions, each with a sentence that mentions its figure. The two take turns, and the ratio
is of the medians. sal's time is that of the whole process; rouge_score's leaves out its imports and the files.

    pip install rouge_score
    cargo build --release
    python benches/rouge.py --sal target/release/sal --data DIR    # DIR has scicap/ or elife/
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean, median

from rouge_score.rouge_scorer import RougeScorer

KINDS = ["rouge1", "rouge2", "rougeL"]
TOLERANCE = 1e-12

Pair = tuple[str, str]


def read_pairs(data: Path) -> list[Pair]:
    pairs: dict[Pair, None] = {}
    for path in [*sorted(data.glob("scicap/*.json")), *sorted(data.glob("elife/*.json"))]:
        for row in json.loads(path.read_text(encoding="utf-8"))["annotations"]:
            for mention in (text for texts in row["mention"] for text in texts):
                pairs[" ".join(mention.split()), " ".join(row["caption"].split())] = None
    return list(pairs)


def run_peer(pairs: list[Pair]) -> dict[str, float]:
    scorer = RougeScorer(KINDS, use_stemmer=True)
    scores = [scorer.score(reference, prediction) for prediction, reference in pairs]
    return {kind: fmean(score[kind].fmeasure for score in scores) for kind in KINDS}


def run_sal(command: list[str], threads: int) -> dict[str, float]:
    environment = {**os.environ, "RAYON_NUM_THREADS": str(threads)}
    scores: dict[str, float] = json.loads(subprocess.check_output(command, env=environment))
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sal", type=Path, required=True, help="the sal binary")
    parser.add_argument("--data", type=Path, required=True, help="a folder with scicap/ or elife/")
    parser.add_argument("--pairs", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    if min(args.pairs, args.runs) < 1:
        parser.error("--pairs and --runs must be at least 1")
    distinct = read_pairs(args.data)
    if not distinct:
        parser.error(f"{args.data} has no captions with mentions in scicap/ or elife/")
    pairs = list(islice(cycle(distinct), args.pairs))

    with tempfile.TemporaryDirectory() as folder:
        command = [str(args.sal.resolve()), "score", "rouge", "--json"]
        for name, texts in zip(["predictions", "references"], zip(*pairs)):
            path = Path(folder, name)
            path.write_text("".join(f"{text}\n" for text in texts), encoding="utf-8")
            command += [f"--{name}", str(path)]
        contenders: dict[str, Callable[[], dict[str, float]]] = {
            "rouge_score": lambda: run_peer(pairs),
            "sal, 1 thread": lambda: run_sal(command, 1),
            "sal, all cores": lambda: run_sal(command, 0),
        }
        want, *others = (run() for run in contenders.values())
        for got in others:
            if not all(abs(got[kind] - want[kind]) <= TOLERANCE for kind in KINDS):
                sys.exit(f"the results differ: sal {got}, rouge_score {want}")

        seconds: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(args.runs):
            for name, run in contenders.items():
                start = time.perf_counter()
                run()
                seconds[name].append(time.perf_counter() - start)

    print(f"{len(pairs):,} pairs ({len(set(pairs)):,} distinct), {args.runs} runs; results agree within {TOLERANCE}\n")
    print("| Scorer | Median | Range | Speed-up |\n| --- | --- | --- | --- |")
    for name, times in seconds.items():
        ratio = median(seconds["rouge_score"]) / median(times)
        print(f"| {name} | {median(times):.3f} s | {min(times):.3f} to {max(times):.3f} | {ratio:.0f}x |")


if __name__ == "__main__":
    main()
