"""Times sal beside PyTorch, and prints the table in docs/benchmarks.md. Linux only.

For each row, every peer setting first checks its results against sal's and is timed briefly. The
fastest then takes turns with sal. A ratio is of the two medians.

    pip install -r benches/requirements.txt
    cargo build --release
    python benches/compare.py --data DIR    # DIR has textvqa/{train,ocr}.json and scicap/train.json

With `--device cuda`, on a build with `--features cuda`, it runs `sal doctor` first, also under
compute-sanitizer if that is installed. Without --data, the GPU rows download nothing.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from worker import Worker, peer_environment

HERE = Path(__file__).resolve().parent
ATTENTION = ("sdpa", "eager", "compile")
MODEL = ("sdpa", "eager", "compile-eager")
PEGASUS_X = "train --size pegasus-x --length 4096 --target 1 --no-scp"


@dataclass(frozen=True)
class Row:
    name: str
    work: str
    settings: tuple[str, ...]
    floor: float | None = None
    target: float | None = None
    # The floor and target of a second line, for peak memory.
    memory: tuple[float, float] | None = None
    threads: int | None = None


def cpu_rows(data: Path | None) -> list[Row]:
    t5, figures = "--model google-t5/t5-small", f"--figures {data}/scicap/train.json" if data else "--no-scp"
    train = f"train {t5}"
    real = f"--questions {data}/textvqa/train.json --ocr {data}/textvqa/ocr.json" if data else "--ragged --target 4"
    return [
        Row("Attention 2 x 12 x 645, forward + backward", "attention", ATTENTION, 1.7, 2.2),
        Row("The same with dropout", "attention --dropout 0.1", ATTENTION, 3, 4),
        Row("Forward alone", "attention --forward-only", ATTENTION, 0.9, 1.1),
        Row(
            "Attention 3 x 8 x 1,111 with dropout",
            "attention --batch 3 --heads 8 --length 1111 --dropout 0.1",
            ATTENTION,
        ),
        Row(
            f"4 training steps, {'real' if data else 'ragged'} batches of 16",
            f"{train} --batch 16 --batches 4 {real}",
            MODEL,
            2.5,
            3.5,
        ),
        Row("Training step, 4 x 645", train, MODEL, 1.4, 1.9, memory=(1.5, 2.5)),
        Row("Training step, 8 x 96", f"{train} --batch 8 --length 96 --no-scp", MODEL, 1.05, 1.35),
        Row("Sweep: a step of one question", f"{train} --batch 1 --length 40 --target 4 --no-scp", MODEL[:2]),
        Row("Sweep: a step of 1 x 2,500", f"{train} --batch 1 --length 2500", MODEL[:2]),
        Row("Sweep: a step of 8 x 96, one thread", f"{train} --batch 8 --length 96 --no-scp", MODEL[:2], threads=1),
        Row("Sweep: t5-base, 16 questions", f"train --model google-t5/t5-base --batch 16 {real}", MODEL[:2]),
        Row(
            "Sweep: bart-base, 4 x 300", "train --model facebook/bart-base --length 300 --target 30 --no-scp", MODEL[:2]
        ),
        Row("PegasusX encoder, 4,096 tokens, forward + backward", f"{PEGASUS_X} --batch 1", ("eager",), 1.3, 2),
        *([Row("4 BRIO steps, real batches of 2", f"brio {t5} {figures}", MODEL[:2], 1.5, 2)] if data else []),
    ]


def gpu_rows(data: Path | None) -> list[Row]:
    attention, base, sdpa = "attention --batch 36", "--size base --batch 36", ("sdpa",)
    train, model = f"train {base} --target 25", ("compile-sdpa", "compile-eager", "sdpa")
    brio = f"brio --model google-t5/t5-small --figures {data}/scicap/train.json --batch 8"
    ragged = f"train {base} --ragged --target 4 --batches 8"
    return [
        Row("Attention 36 x 12 x 645, forward + backward", attention, sdpa, 2.1, 3),
        Row("The same with dropout", f"{attention} --dropout 0.1", sdpa, 2.8, 4),
        Row("Forward alone", f"{attention} --forward-only", sdpa, 2.5, 3.5),
        Row("Attention against cuDNN with no bias, the limit", attention, ("cudnn-no-bias",)),
        Row(
            "Attention 7 x 16 x 1,111 with dropout", "attention --batch 7 --heads 16 --length 1111 --dropout 0.1", sdpa
        ),
        Row("T5-base step, 36 x 645", train, model, 1.7, 2.5, memory=(1.5, 2)),
        Row("8 T5-base steps, ragged batches of 36", ragged, model, 3, 5),
        Row("Greedy, T5-base, 36 x 645 in, 8 out", f"generate {base}", ("sdpa", "eager", "compile-sdpa"), 3, 6),
        Row("PegasusX encoder, 4 x 4,096, forward + backward", f"{PEGASUS_X} --batch 4", ("eager", "compile-eager")),
        Row("4 beams, T5-base, 36 x 645 in, 24 out", f"generate {base} --beams 4 --target 24", ("sdpa", "eager")),
        *([Row("4 BRIO steps, real batches of 8", brio, model[2:])] if data else []),
    ]


def check_gpu(sal: Path) -> None:
    doctor = [str(sal), "doctor", "--device", "cuda"]
    commands = [doctor, [*doctor, "--precision", "f32"]]
    if shutil.which("compute-sanitizer"):
        commands.append(["compute-sanitizer", "--error-exitcode", "1", *doctor])
    else:
        print("compute-sanitizer is not installed, so memory errors are not checked", flush=True)
    for command in commands:
        if subprocess.run(command).returncode:
            sys.exit(f"{' '.join(command)} failed")


def measure(row: Row, args: argparse.Namespace, folder: str) -> list[str]:
    work = [*row.work.split(), "--device", args.device]
    command = [str(args.sal), "bench", *work, "--serve", folder]
    threads = dict.fromkeys(["RAYON_NUM_THREADS", "OMP_NUM_THREADS"] if row.threads else [], str(row.threads))
    env = os.environ | threads
    ours = [
        Worker.start("sal", command, env),
        *(Worker.start(f"sal on {simd}", [*command, "--simd", simd], env) for simd in args.also),
    ]

    best: Worker | None = None
    for setting in [setting for setting in row.settings if setting not in args.skip]:
        command = [sys.executable, str(HERE / "peer.py"), *work, "--dir", folder, "--setting", setting]
        peer = Worker.start(setting, command, peer_environment() | threads)
        peer.run(at_least=1.0)
        print(
            f"{row.name}: {setting} {1e3 * median(peer.seconds):.2f} ms, {peer.peak_bytes >> 20} MiB", file=sys.stderr
        )
        if best is None or median(peer.seconds) < median(best.seconds):
            best, peer = peer, best or peer
        if peer is not best:
            peer.stop()
    assert best, "every setting was skipped"

    best.seconds.clear()
    for _ in range(args.rounds):
        for worker in [*ours, best]:
            worker.run(at_least=0.3)
    for worker in [*ours, best]:
        worker.stop()

    def goals(ratio: float, floor: float | None, target: float | None) -> str:
        missed = " (below the floor)" if floor and not ratio >= floor else ""
        return f"**{ratio:.2f}x**{missed} | {floor or ''} | {target or ''}"

    theirs, (mine, *others) = median(best.seconds), (median(worker.seconds) for worker in ours)
    also = "".join(f" {theirs / other:.2f}x |" for other in others)
    times = f"{1e3 * mine:,.2f} ms | {1e3 * theirs:,.2f} ms ({best.name})"
    lines = [f"| {row.name} | {times} | {goals(theirs / mine, row.floor, row.target)} |{also}"]
    if row.memory:
        sizes = f"{ours[0].peak_bytes >> 20:,} MiB | {best.peak_bytes >> 20:,} MiB"
        lines.append(f"| Its peak memory | {sizes} | {goals(best.peak_bytes / ours[0].peak_bytes, *row.memory)} |")
    return lines


def memory_growth(args: argparse.Namespace) -> str:
    def peak(length: int) -> int:
        work = ["attention", "--length", str(length), "--dropout", "0.1", "--runs", "1", "--json"]
        done = subprocess.run([args.sal, "bench", *work, "--device", args.device], check=True, capture_output=True)
        return int(json.loads(done.stdout)["peak_bytes"])

    idle, short, long = (peak(length) for length in (1, 645, 6450))
    sizes = f"{(short - idle) >> 20} MiB at 645 tokens and {(long - idle) >> 20} MiB at 6,450"
    return f"Attention's peak memory, above that for one token, is {sizes}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sal", type=Path, default=HERE.parent / "target/release/sal", help="the binary")
    parser.add_argument("--data", type=Path, help="the real data; without it, random tokens of like lengths")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each side takes")
    parser.add_argument("--only", default="", help="a pattern for the rows to run; 'doctor' is a row")
    parser.add_argument("--skip", action="append", default=[], help="a PyTorch setting to leave out")
    parser.add_argument("--also", action="append", default=[], help="a narrower SIMD level to time too, such as avx2")
    args = parser.parse_args()

    columns = [
        "Work",
        "sal",
        "Peer",
        "Ratio",
        "Floor",
        "Target",
        *(f"Ratio with sal on {simd}" for simd in args.also),
    ]
    lines = [f"| {' | '.join(columns)} |", "| --- " * len(columns) + "|"]
    if args.device == "cuda" and re.search(args.only, "doctor"):
        check_gpu(args.sal)
    for row in gpu_rows(args.data) if args.device == "cuda" else cpu_rows(args.data):
        if re.search(args.only, row.name):
            with tempfile.TemporaryDirectory() as folder:
                measured = measure(row, args, folder)
            print(*measured, sep="\n", file=sys.stderr)
            lines += measured
    print(*lines, "", memory_growth(args), sep="\n")


if __name__ == "__main__":
    main()
