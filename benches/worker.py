"""The processes that a benchmark times in turn."""

from __future__ import annotations

import ctypes.util
import json
import math
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field


@dataclass
class Worker:
    """A process that runs its workload once for each line that it is sent."""

    name: str
    process: subprocess.Popen[str]
    seconds: list[float] = field(default_factory=list)
    latest: float = 1.0
    peak_bytes: int = 0

    @classmethod
    def start(cls, name: str, command: list[str], env: dict[str, str] | None = None, warm_ups: int = 2) -> Worker:
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env)
        worker = cls(name, process)
        for _ in range(warm_ups):
            worker.run()
        worker.seconds.clear()
        return worker

    def run(self, at_least: float = 0.0) -> None:
        assert self.process.stdin and self.process.stdout
        # Idle threads of the last worker spin for a moment, and would slow this one.
        time.sleep(0.05)
        deadline = time.monotonic() + at_least
        while True:
            # Short runs go several at a time, so that waiting for a GPU is not what is timed.
            print(math.ceil(0.02 / self.latest), file=self.process.stdin, flush=True)
            line = self.process.stdout.readline()
            if not line:
                sys.exit(f"{self.name} failed")
            report = json.loads(line)
            self.seconds.append(report["seconds"])
            self.latest, self.peak_bytes = report["seconds"], report["peak_bytes"]
            if time.monotonic() >= deadline:
                return

    def stop(self) -> None:
        self.process.communicate()


def peer_environment() -> dict[str, str]:
    """PyTorch's tuning guide advises huge pages and tcmalloc, and CTranslate2's advises packed weights."""
    env = {"THP_MEM_ALLOC_ENABLE": "1", "TRANSFORMERS_VERBOSITY": "error", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    env["CT2_USE_EXPERIMENTAL_PACKED_GEMM"] = "1"
    if tcmalloc := ctypes.util.find_library("tcmalloc_minimal"):
        env |= {"LD_PRELOAD": tcmalloc, "TCMALLOC_RELEASE_RATE": "0"}
    return env | dict(os.environ)
