"""Times loading questions with OCR and boxes beside Python's json, after checking that they agree.

The files are generated, with the fields and about the proportions of TextVQA's training set and its Rosetta
OCR. The contenders take turns, and a ratio is of the medians. sal's time is that of the whole process, which also
checks ids, turns and clamps boxes, and joins the files. Python's is that of `json.loads` on each file's bytes and a
join by a dict, with no work on the boxes. Then sal alone loads `--scale` times as much.

    cargo build --release -p sal-data --example load
    python benches/load.py --load target/release/examples/load
"""

import argparse
import gc
import json
import math
import os
import random
import string
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median
from typing import Any

Row = dict[str, Any]

IMAGES_PER_QUESTION = 21_953 / 34_602
MEAN_WORDS = 13
TOLERANCE = 1e-6
MARK = "@"  # starts every id, and is replaced to make further copies


def generate(count: int) -> tuple[list[Row], list[Row]]:
    draw = random.Random(0)
    vocabulary = ["".join(draw.choices(string.ascii_lowercase, k=draw.randint(2, 9))) for _ in range(20_000)]

    def box() -> Row:
        rotation = draw.uniform(-30, 30) if draw.random() < 0.3 else 0
        place = {"top_left_x": draw.random(), "top_left_y": draw.random()}
        size = {"width": draw.random() / 4, "height": draw.random() / 8}
        return {**place, **size, "rotation": rotation, "yaw": 0, "roll": 0, "pitch": 0}

    images: list[Row] = []
    for _ in range(math.ceil(count * IMAGES_PER_QUESTION)):
        tokens = draw.choices(vocabulary, k=min(100, round(draw.expovariate(1 / MEAN_WORDS))))
        info = [{"word": token, "bounding_box": box()} for token in tokens]
        images.append({"image_id": f"{MARK}{draw.getrandbits(56):014x}", "ocr_tokens": tokens, "ocr_info": info})

    questions: list[Row] = []
    for index in range(count):
        image = images[int(index * IMAGES_PER_QUESTION)]["image_id"]
        tokens = draw.choices(vocabulary, k=7)
        questions.append(
            {
                "question": " ".join(tokens) + "?",
                "image_id": image,
                "image_classes": draw.choices(vocabulary, k=4),
                "flickr_original_url": f"https://example.org/8/7355/{draw.getrandbits(90)}_o.jpg",
                "flickr_300k_url": f"https://example.org/8/7355/{draw.getrandbits(90)}_z.jpg",
                "image_width": 1024,
                "image_height": 768,
                "answers": [" ".join(draw.choices(vocabulary, k=draw.randint(1, 2))) for _ in range(10)],
                "question_tokens": tokens,
                "question_id": f"{MARK}{index}",
                "set_name": "train",
            }
        )
    return questions, images


def write(folder: Path, name: str, rows: list[Row], scale: int) -> None:
    text = json.dumps(rows)[1:-1]
    for copies in {1, scale}:
        with (folder / f"{name}-{copies}.json").open("w", encoding="utf-8") as file:
            file.write('{"dataset_name": "textvqa", "data": [')
            for copy in range(copies):
                file.write((", " if copy else "") + text.replace(MARK, f"{copy:02d}"))
            file.write('], "dataset_version": "0.5.1"}')


def load_with_python(questions: Path, ocr: Path) -> list[tuple[Row, Row]]:
    images = {image["image_id"]: image for image in json.loads(ocr.read_bytes())["data"]}
    return [(row, images[row["image_id"]]) for row in json.loads(questions.read_bytes())["data"]]


def upright(box: Row, width: int, height: int) -> list[float]:
    """Turns the four corners about the centre, in pixels, and takes the box around them."""
    half = complex(box["width"] * width, box["height"] * height) / 2
    centre = complex(box["top_left_x"] * width, box["top_left_y"] * height) + half
    turn = complex(math.cos(math.radians(box["rotation"])), math.sin(math.radians(box["rotation"])))
    corners = [centre + corner * turn for corner in (half, -half, half.conjugate(), -half.conjugate())]
    xs, ys = [corner.real / width for corner in corners], [corner.imag / height for corner in corners]
    return [min(1, max(0, value)) for value in (min(xs), min(ys), max(xs), max(ys))]


def check(lines: Iterable[bytes], wanted: list[tuple[Row, Row]]) -> None:
    for line, (row, image) in zip(lines, wanted, strict=True):
        got = json.loads(line)
        texts = [got["id"], got["question"], got["answers"], [text for text, _ in got["words"]]]
        boxes = [upright(info["bounding_box"], row["image_width"], row["image_height"]) for info in image["ocr_info"]]
        if texts != [row["question_id"], row["question"], row["answers"], image["ocr_tokens"]] or not all(
            abs(a - b) <= TOLERANCE for (_, box), want in zip(got["words"], boxes) for a, b in zip(box, want)
        ):
            sys.exit(f"the results differ at question {row['question_id']}")


def time_python(files: list[Path], collect: bool) -> float:
    if not collect:
        gc.disable()
    start = time.perf_counter()
    records = load_with_python(*files)
    seconds = time.perf_counter() - start
    del records
    gc.enable()
    return seconds


def run_sal(load: Path, files: list[Path], threads: int, *flags: str) -> tuple[float, bytes]:
    environment = {**os.environ, "RAYON_NUM_THREADS": str(threads)}
    start = time.perf_counter()
    output = subprocess.check_output([load.resolve(), files[0], "--ocr", files[1], *flags], env=environment)
    return time.perf_counter() - start, output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--load", type=Path, required=True, help="sal-data's example `load`")
    parser.add_argument("--questions", type=int, default=35_000)
    parser.add_argument("--scale", type=int, default=10)
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    if min(args.questions, args.scale, args.runs) < 1:
        parser.error("--questions, --scale and --runs must be at least 1")

    with tempfile.TemporaryDirectory() as folder:
        names = ["questions", "ocr"]
        for name, rows in zip(names, generate(args.questions)):
            write(Path(folder), name, rows, args.scale)
        del rows
        files, large = ([Path(folder, f"{name}-{copies}.json") for name in names] for copies in (1, args.scale))
        check(run_sal(args.load, files, 0, "--print")[1].splitlines(), load_with_python(*files))

        best = "json, collector off"
        contenders: dict[str, Callable[[], float]] = {
            "json": lambda: time_python(files, collect=True),
            best: lambda: time_python(files, collect=False),
            "sal, 1 thread": lambda: run_sal(args.load, files, 1)[0],
            "sal, all cores": lambda: run_sal(args.load, files, 0)[0],
        }
        seconds: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(args.runs):
            for name, run in contenders.items():
                seconds[name].append(run())
        print(f"{args.questions:,} questions, {args.runs} runs; results agree within {TOLERANCE}\n")
        print("| Loader | Median | Range | Speed-up |\n| --- | --- | --- | --- |")
        for name, times in seconds.items():
            ratio = median(seconds[best]) / median(times)
            print(f"| {name} | {median(times):.3f} s | {min(times):.3f} to {max(times):.3f} | {ratio:.1f}x |")

        print("\n| Questions | Files | Median | Peak memory |\n| --- | --- | --- | --- |")
        for paths in (files, large):
            runs = [run_sal(args.load, paths, 0) for _ in range(args.runs)]
            counts, size = json.loads(runs[0][1]), sum(path.stat().st_size for path in paths) >> 20
            took = median(took for took, _ in runs)
            print(f"| {counts['questions']:,} | {size} MiB | {took:.3f} s | {counts['peak_mib']} MiB |")


if __name__ == "__main__":
    main()
