"""Usage: python -m benchmarks CACHE_DIR [NAME ...]. CACHE_DIR holds the demo's artefacts."""

import sys
from importlib import import_module
from pathlib import Path

from chimesep.cli.process import configure_process

BENCHMARK_NAMES = [
    "factorisation",
    "variants",
    "nfhmm",
    "plca",
    "bss_eval",
    "gmm",
    "enhancement",
    "scaling",
    "interfaces",
]

configure_process()  # the same process settings as the CLI
for name in sys.argv[2:] or BENCHMARK_NAMES:
    print(f"\n## {name}", flush=True)
    import_module(f"benchmarks.{name}").main(Path(sys.argv[1]).absolute())
