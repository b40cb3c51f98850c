"""The outside peer: SecretFlow SPU's semi-honest sort alone, of 63-bit keys with a value each.

Run it with a Python that has `spu`: `python benchmarks/spu_sort.py ROWS`. It prints a line of JSON.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from spu import api, libspu
from spu.utils import frontend

PARTIES = 3


def sort_seconds(rows: int) -> float:
    """The three parties' run on in-memory links, without compiling, sharing or reconstructing."""
    jax.config.update("jax_enable_x64", True)
    # SPU mis-sorts keys that use all 64 bits.
    keys, values = np.random.default_rng(0).integers(2**63, size=rows), np.arange(rows)
    config = libspu.RuntimeConfig(protocol=libspu.ProtocolKind.ABY3, field=libspu.FieldType.FM64)
    config.sort_method = libspu.RuntimeConfig.SortMethod.SORT_QUICK
    secret, io = libspu.Visibility.VIS_SECRET, api.Io(PARTIES, config)
    program, _ = frontend.compile(
        frontend.Kind.JAX,
        lambda keys, values: jax.lax.sort_key_val(keys, values, is_stable=False),
        (keys, values),
        {},
        ["keys", "values"],
        [secret, secret],
        lambda outputs: [f"sorted{number}" for number in range(len(outputs))],
    )
    links = libspu.link.Desc()
    for rank in range(PARTIES):
        links.add_party(f"party{rank}", f"thread{rank}")
    shares = {"keys": io.make_shares(keys, secret), "values": io.make_shares(values, secret)}

    def join(rank: int) -> api.Runtime:
        runtime = api.Runtime(libspu.link.create_mem(links, rank), config)
        for name, parts in shares.items():
            runtime.set_var(name, parts[rank])
        return runtime

    with ThreadPoolExecutor(PARTIES) as threads:
        runtimes = list(threads.map(join, range(PARTIES)))
        started = time.perf_counter()
        list(threads.map(lambda runtime: runtime.run(program), runtimes))
        seconds = time.perf_counter() - started
    sorted_keys, origins = (
        io.reconstruct([runtime.get_var(name) for runtime in runtimes])
        for name in program.output_names
    )
    if not np.array_equal([sorted_keys, keys[origins]], [np.sort(keys)] * 2):
        raise SystemExit("SPU's result is not in order")
    return seconds


if __name__ == "__main__":
    count = int(sys.argv[1])
    print(json.dumps({"rows": count, "seconds": round(sort_seconds(count), 3)}))
