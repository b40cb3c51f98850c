"""`python -m tests.fuzz TARGET [libFuzzer options]`. Inputs and crashes stay in build/fuzz."""

import sys
from pathlib import Path

import atheris

# Numba can't compile instrumented code.
kernels = [
    f"helper.mpc.{path.stem}"
    for path in Path("helper/mpc").glob("*.py")
    if "numba" in path.read_text() or "kernels" in path.stem
]
with atheris.instrument_imports(["tests.fuzz", "protos", "helper", "tomllib"], exclude=kernels):
    from tests.fuzz.targets import TARGETS

(target,) = (target for target in TARGETS if target.__name__ == sys.argv[1])
corpus = Path("build/fuzz", target.__name__)
corpus.mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(TARGETS[target]):
    (corpus / f"seed-{number}").write_bytes(seed)
limits = ["-rss_limit_mb=1000", "-timeout=10", f"-artifact_prefix={corpus}-"]
atheris.Setup([sys.argv[0], *limits, *sys.argv[2:], str(corpus)], target)
atheris.Fuzz()
