"""Times every command of `sal` as a whole process, on a small input and a large one. Linux only.

    cargo build --release
    python benches/sweep.py --data DIR --ocr-model DIR    # the first has textvqa/, scicap/ and photos/

It shows what starting costs, and whether time or memory grows faster than the input. The other
scripts here put the peers beside the same work.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

HERE = Path(__file__).resolve().parent
T5 = "--model google-t5/t5-small"
ASKED = "--questions {n}.json --ocr ocr.json"
PREDICT = "vqa predict --model vqa --out answers-{n}.json"
CAPTION = "--model captioner --figures figures-{n}.json --out"
WORDS = "--questions 20.json --ocr words-{n}.json --set tss.ocr_tokens=8000"

# What is timed, with `{n}` for each size.
ROWS = [
    ("`generate`, lines", f"generate {T5} --input {{n}}.txt --max-new-tokens 8", 1, 5000),
    ("The same in int8", f"generate {T5} --input {{n}}.txt --max-new-tokens 8 --quantize int8", 1, 20000),
    ("`vqa predict`, questions", f"{PREDICT} {ASKED}", 1, 5000),
    ("The same in int8", f"{PREDICT} {ASKED} --quantize int8", 1, 5000),
    ("`vqa predict`, OCR words for each of 20", f"vqa predict --model vqa --out other.json {WORDS}", 0, 1000),
    ("`vqa ask`, questions", "vqa ask --model vqa --ocr-model ppocr --image photo.jpg {questions}", 1, 100),
    (
        "`vqa train`, 1 step, questions",
        f"vqa train {T5} --train {{n}}.json --val 1.json --ocr ocr.json {{run}}",
        1,
        5000,
    ),
    ("`data check`, questions", f"data check {ASKED}", 1, 5000),
    ("`score textvqa`, questions", "score textvqa --predictions answers-{n}.json --annotations {n}.json", 1, 5000),
    (
        "`report`, questions",
        "report --run vqa --predictions answers-{n}.json --annotations {n}.json --ocr ocr.json --out r.html",
        1,
        5000,
    ),
    ("`caption predict`, figures", f"caption predict {CAPTION} other.json", 1, 100),
    ("The same in int8", f"caption predict {CAPTION} other.json --quantize int8", 1, 100),
    ("`caption candidates`, int8, figures", f"caption candidates {CAPTION} other.json --quantize int8", 1, 100),
    (
        "`caption train`, 1 step, figures",
        f"caption train {T5} --train figures-{{n}}.json --val figures-1.json {{run}}",
        1,
        5000,
    ),
    ("`caption refine`, figures", "caption refine --figures figures-{n}.json --out {new}", 1, 5000),
    ("`caption fuse`, figures", "caption fuse 0-{n}.json 1-{n}.json 2-{n}.json --out other.json", 1, 5000),
    ("`score scicap`, figures", "score scicap --predictions 0-{n}.json --annotations figures-{n}.json", 1, 5000),
    ("`ocr`, photos", "ocr --model ppocr photos-{n}", 1, 50),
    ("`extract`, photos", "extract --ocr-model ppocr --images photos-{n} --out {new}", 1, 10),
]


def prepare(data: Path, ocr_model: Path) -> None:
    """Writes the inputs of every size to the current folder."""

    def read(name: str) -> Any:
        return json.loads((data / name).read_text())

    def write(name: str, value: object) -> None:
        Path(name).write_text(json.dumps(value))

    asked, images = read("textvqa/val.json")["data"] + read("textvqa/train.json")["data"], read("textvqa/ocr.json")
    write("ocr.json", images)
    words = {image["image_id"]: image["ocr_tokens"] for image in images["data"]}
    for count in (1, 20, 5000, 20000):
        some = [one | {"question_id": index} for index, one in enumerate(islice(cycle(asked), count))]
        write(f"{count}.json", {"data": some})
        lines = (["question:", *one["question"].split(), "context:", *words[one["image_id"]]] for one in some)
        Path(f"{count}.txt").write_text("".join(" ".join(line) + "\n" for line in lines))

    draw, all_words = random.Random(0), [word for each in words.values() for word in each]
    for count in (0, 1000):
        pages = []
        for image in {one["image_id"]: None for one in asked[:20]}:
            corners = [(0.9 * draw.random(), 0.9 * draw.random()) for _ in range(count)]
            boxes = [[x, y, x + 0.05, y + 0.02] for x, y in corners]
            pages.append(
                {"image_id": image, "ocr_tokens": draw.sample(all_words, count), "ocr_normalized_boxes": boxes}
            )
        write(f"words-{count}.json", pages)

    figures = read("scicap/val.json")["annotations"] + read("scicap/train.json")["annotations"]
    for count in (1, 100, 5000):
        some = [one | {"image_id": index} for index, one in enumerate(islice(cycle(figures), count))]
        write(f"figures-{count}.json", {"annotations": some})
        for start in range(3):
            texts = (" ".join(one["paragraph"][0].split()[start:][:30]) for one in some)
            write(f"{start}-{count}.json", [{"image_id": index, "caption": text} for index, text in enumerate(texts)])

    photos = sorted((data / "photos").rglob("*.jpg"))
    shutil.copy(photos[0], "photo.jpg")
    for count in (1, 10, 50):
        os.mkdir(f"photos-{count}")
        for photo in photos[:count]:
            shutil.copy(photo, f"photos-{count}")
    os.symlink(ocr_model, "ppocr")


def run(sal: Path, line: str) -> tuple[float, int]:
    """The seconds and the peak MiB of one command."""
    start = time.perf_counter()
    with open("log", "w") as log:
        process = subprocess.Popen([sal, *line.split()], stdout=subprocess.DEVNULL, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    seconds, process.returncode = time.perf_counter() - start, status
    if status:
        sys.exit(f"sal {line}: {Path('log').read_text()}")
    return seconds, usage.ru_maxrss >> 10


def measure(sal: Path, line: str, count: int) -> str:
    runs: list[tuple[float, int]] = []
    while len(runs) < 5 and sum(seconds for seconds, _ in runs) < 3:
        with tempfile.TemporaryDirectory() as new:
            names = {"new": f"{new}/out", "run": f"--steps 1 --batch-size 8 --out {new}", "questions": "what? " * count}
            runs.append(run(sal, line.format(n=count, **names)))
    return f"{count:,} | {median(seconds for seconds, _ in runs):.3g} s | {max(peak for _, peak in runs):,} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sal", type=Path, default=HERE.parent / "target/release/sal", help="the binary")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--ocr-model", type=Path, required=True)
    parser.add_argument("--only", default="", help="a pattern for the commands to run")
    args = parser.parse_args()
    sal, data, ocr_model = (path.resolve() for path in (args.sal, args.data, args.ocr_model))
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        # A command's peak counts what this process held when it started the command.
        with ProcessPoolExecutor(1) as apart:
            apart.submit(prepare, data, ocr_model).result()
        # Enough training that outputs end where real ones would.
        run(sal, f"vqa train {T5} --train 5000.json --val 20.json --ocr ocr.json --out vqa --steps 20 --batch-size 8")
        run(sal, f"caption train {T5} --train figures-100.json --val figures-1.json --out captioner --steps 3")
        print("| Command, and what is counted | Small | Time | Peak | Large | Time | Peak |\n" + "| --- " * 7 + "|")
        for name, line, small, large in ROWS:
            if re.search(args.only, line):
                print(f"| {name} | {' | '.join(measure(sal, line, count) for count in (small, large))} |", flush=True)


if __name__ == "__main__":
    main()
