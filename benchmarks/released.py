"""Today's code and model against a released commit with its own, each in a warm process, taking turns."""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

COMMIT = "1b16fa0"
PROCESSORS = {
    "this": {},
    "without_bf16": {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE_VNNI"},
    "avx2": {"ONEDNN_MAX_CPU_ISA": "AVX2"},
}

_PROGRAM = """
import json, os, sys, time, torch
if "ONEDNN_MAX_CPU_ISA" in os.environ:
    able = dict(torch.cpu.get_capabilities(), avx512_bf16=False, amx_bf16=False)
    torch.cpu.get_capabilities = lambda: able
from polystain import Stainer
slide, stain, out = sys.argv[1:]
stainer = Stainer("atlas", "cpu")
for _ in sys.stdin:
    started = time.perf_counter()
    report = stainer.stain(slide, [stain], out, qc="warn")
    size = next(file.bytes for file in report.files if file.kind == "stain")
    print(json.dumps([time.perf_counter() - started, size / 1e6 / report.qc.tissue_mm2]), flush=True)
"""


def against_released(slide: Path, scratch: Path, processor: str, repeats: int = 3) -> dict:
    code = scratch / "released"
    code.mkdir(exist_ok=True)
    archive = subprocess.check_output(["git", "archive", COMMIT, "engine", "models"])
    subprocess.run(["tar", "-x", "-C", code], input=archive, check=True)
    sides = {"released": ("CAM5.2", {"PYTHONPATH": f"{code}/engine:{code}/models"}), "today": ("panCK", {})}
    processes = {
        name: subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, slide, stain, scratch / f"{name}-out"],
            env=os.environ | env | PROCESSORS[processor],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for name, (stain, env) in sides.items()
    }
    runs = {name: [] for name in sides}
    with processes["released"], processes["today"]:
        for _ in range(1 + repeats):
            for name, process in processes.items():
                print(file=process.stdin, flush=True)
                runs[name].append(json.loads(process.stdout.readline()))
    figures = {f"{name}_s": statistics.median(each[0] for each in own[1:]) for name, own in runs.items()}
    sizes = {f"{name}_mb_per_mm2": own[0][1] for name, own in runs.items()}
    return figures | {"ratio": figures["released_s"] / figures["today_s"]} | sizes
