"""Times `sal ocr` beside RapidOCR on onnxruntime, with the same models, after checking that their lines agree.

RapidOCR is tried in each way of using the cores, and its fastest is timed. The two take turns, and the ratio is
of the medians. sal's time is that of the whole process; RapidOCR's leaves out its imports and loading its models.

    pip install onnxruntime opencv-python-headless pyclipper shapely pillow pyyaml six
    pip install --no-deps rapidocr_onnxruntime==1.2.3
    cargo build --release
    python benches/ocr.py --sal target/release/sal --data DIR    # DIR has photos/ and scicap/figures/
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import cv2
import onnxruntime
import rapidocr_onnxruntime

MODELS = Path(rapidocr_onnxruntime.__file__).parent / "models"
LEAST_EQUAL = 0.95

# Each line as its image, its text and its corners.
Line = tuple[str, str, tuple[float, ...]]
Read = Callable[[list[str]], list[Line]]


def rapid_ocr(workers: int, threads: int) -> Read:
    """Reads `workers` images at a time, on `threads` threads each, with the memory arena that RapidOCR turns off."""
    engine, options = rapidocr_onnxruntime.RapidOCR(), onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Each network has its own pool, whose threads would otherwise spin while the next network runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    stages = {"det": engine.text_detector.infer, "cls": engine.text_cls.infer, "rec": engine.text_recognizer.session}
    for name, stage in stages.items():
        stage.session = onnxruntime.InferenceSession(next(MODELS.glob(f"*_{name}_*.onnx")), options)

    def read(images: list[str]) -> list[Line]:
        cv2.setNumThreads(threads)
        with ThreadPoolExecutor(workers) as pool:
            results = zip(images, pool.map(engine, images))
        return [(image, text, tuple(sum(box, []))) for image, (lines, _) in results for box, text, _ in lines or []]

    return read


def sal_ocr(binary: Path) -> Read:
    def read(images: list[str]) -> list[Line]:
        command = [str(binary.resolve()), "ocr", "--json", "--model", str(MODELS), *images]
        rows = map(json.loads, subprocess.run(command, capture_output=True, check=True).stdout.splitlines())
        return [(row["image"], line["text"], tuple(sum(line["corners"], []))) for row in rows for line in row["lines"]]

    return read


def check(name: str, got: list[Line], want: list[Line]) -> None:
    """A line that only one side has counts against the share, whichever side that is."""
    equal, placed = (
        (Counter(a[:fields] for a in got) & Counter(b[:fields] for b in want)).total() for fields in [2, 3]
    )
    print(f"{name}: {equal} lines equal, {placed} with their corners too; RapidOCR has {len(want)} and sal {len(got)}")
    if not want or equal < LEAST_EQUAL * max(len(got), len(want)):
        sys.exit(f"fewer than {LEAST_EQUAL:.0%} of the lines are equal")


def timed(read: Read, images: list[str]) -> float:
    start = time.perf_counter()
    read(images)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sal", type=Path, required=True, help="the sal binary")
    parser.add_argument("--data", type=Path, required=True, help="a folder with photos/ and scicap/figures/")
    parser.add_argument("--runs", type=int, default=5, help="0 only checks the lines")
    parser.add_argument("--workers", type=int, help="the images that RapidOCR reads at a time, if its best is known")
    args = parser.parse_args()
    photos, figures = (
        sorted(
            str(path) for path in (args.data / folder).rglob("*") if path.suffix.lower() in {".jpg", ".jpeg", ".png"}
        )
        for folder in ["photos", "scicap/figures"]
    )
    if not photos or not figures:
        parser.error(f"{args.data} has no images in photos/ or in scicap/figures/")

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    counts = [args.workers] if args.workers else [count for count in range(cores, 0, -1) if cores % count == 0]
    peers = {count: rapid_ocr(count, max(1, cores // count)) for count in counts}
    sal = sal_ocr(args.sal)
    for name, images in [("photos", photos), ("figures", figures)]:
        check(name, sal(images), peers[counts[0]](images))
    if args.runs < 1:
        return

    best = counts[0] if len(counts) == 1 else min(counts, key=lambda count: timed(peers[count], photos))
    contenders = {f"RapidOCR, {best} at a time": peers[best], "sal": sal}
    rounds = [[timed(read, photos) for read in contenders.values()] for _ in range(args.runs)]
    seconds = list(zip(*rounds))
    print(f"\n{len(photos)} photos, {cores} cores, {args.runs} runs")
    print(f"onnxruntime {onnxruntime.__version__}, OpenCV {cv2.__version__}\n")
    print("| Reader | Median | Range | Speed-up |\n| --- | --- | --- | --- |")
    for name, times in zip(contenders, seconds):
        ratio = median(seconds[0]) / median(times)
        print(f"| {name} | {median(times):.2f} s | {min(times):.2f} to {max(times):.2f} | {ratio:.2f}x |")


if __name__ == "__main__":
    main()
