import shutil
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import Client

from gas_monai import api
from gas_monai.data.bags import read_bag
from tests.processes import free_port, running, wait_for
from tests.samples import PLANTED_ENCODER, largest_difference, read_all, read_rows


@pytest.fixture
def cluster():
    address, dask = f"tcp://127.0.0.1:{free_port()}", [sys.executable, "-m", "dask"]
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:
        stack.enter_context(running([*dask, "scheduler", "--port", address.rpartition(":")[2], *local]))
        workers = [
            stack.enter_context(
                running(
                    [*dask, "worker", address, "--nthreads", 1, "--no-nanny", *local], {"OMP_NUM_THREADS": "1"}, cwd="/"
                )
            )
            for _ in range(2)
        ]
        with Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, workers


def test_a_cluster_gives_the_local_results_even_when_a_worker_is_killed(cluster, slide):
    address, workers = cluster
    Path("in").mkdir()
    for number in range(4):
        shutil.copy(slide, f"in/{number}.tiff")

    def busy_workers():
        return [w for w in workers if any(".tiff.job.lock" in file.path for file in psutil.Process(w.pid).open_files())]

    threading.Thread(target=lambda: wait_for(busy_workers)[0].kill(), daemon=True).start()
    for output, inputs, scheduler in (("far", "in", address), ("near", "in/0.tiff", None)):
        api.convert(inputs, output, scheduler=scheduler, lossless=True)
        api.assess(inputs, output, scheduler=scheduler)
        api.features(inputs, output, scheduler=scheduler, encoder=PLANTED_ENCODER)
    assert sum(worker.poll() is not None for worker in workers) == 1
    assert sorted(file.name for file in Path("far").glob(".*")) == [".gas-assess.made", ".gas-features.made"]
    for number in range(4):
        assert largest_difference(read_all(f"far/{number}.tiff"), read_all("near/0.tiff")) <= 1
        assert np.allclose(read_bag(Path(f"far/{number}.h5")).features, read_bag(Path("near/0.h5")).features, atol=0.02)
    far, near = ([float(row["quality"]) for row in read_rows(f"{side}/scores.csv")] for side in ("far", "near"))
    assert far == pytest.approx(near * 4, abs=0.02)
