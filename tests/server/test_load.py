"""Many jobs from many clients."""

import random
from concurrent.futures import ThreadPoolExecutor

from serving import FOX, TINY, generated
from support import FOX as FOX_FLAGS

MIXES = [
    {},
    {"first": [1]},
    {"first": [0.4]},
    {"second": [-0.7]},
    {"kohya": [1]},
    {"first": [0.8], "second": [0.5]},
    {"second": [0.5], "first": [0.8]},
    {"kohya": [1, 0], "first": [0, 1]},
]


def test_500_jobs_from_8_clients_give_the_bits_of_each_alone_in_flat_memory(serve, loras):
    # One thread, since the clients and the encoder need the cores too.
    model = [*TINY, "-t", 1]
    kinds = []
    for seed, mix in enumerate(MIXES):
        flags = [f"--lora=loras/{name}.safetensors:{'/'.join(map(str, steps))}" for name, steps in mix.items()]
        adapters = [{"name": name, "strength": steps} for name, steps in mix.items()]
        kinds.append(
            (FOX | {"seed": seed % 2, "loras": adapters}, generated(*model, *FOX_FLAGS, "-s", seed % 2, *flags))
        )
    server = serve(*model, "--lora-model-dir", loras)

    def run_job(kind):
        job, alone = kind
        assert server.content(server.submit(job), pause=0.3) == alone
        return server.metrics()["process_resident_memory_bytes"]

    with ThreadPoolExecutor(8) as clients:
        resident = list(clients.map(run_job, random.Random(1).choices(kinds, k=500)))
    print(f"resident: {max(resident[:50]) / 1e6:.1f} MB in the first 50, {max(resident[50:]) / 1e6:.1f} MB after")
    assert max(resident[50:]) < max(resident[:50]) + 4e6
    assert server.metrics()['mutoscope_jobs{status="completed"}'] == 500
