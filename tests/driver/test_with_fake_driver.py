"""Several GPUs, tested against a fake driver only: this code has never run on two real ones."""

import os
import textwrap
from pathlib import Path

import pytest
from support import run_python

START = """
import os, pytest, fake_driver as fake, pyptx as px
from pyptx.driver import api
api._library, api.bindings = fake, lambda: fake
def called(name): return [(context, args) for called, context, args in fake.calls if called == name]
"""


def run(body):
    return run_python(
        "-c", START + textwrap.dedent(body), cwd=Path(__file__).parent, PYPTX_DEVICE="cuda:0"
    )


def test_copies_between_gpus():
    run("""
        first = px.asarray([1.0, 2.0])
        second = px.asarray(first, device="cuda:1")
        assert (second.numpy().tolist(), fake.owners[second.address]) == ([1, 2], 101)
        assert [context for context, _ in called("cuMemcpyPeerAsync")] == [101]
        assert [context for context, _ in called("cuStreamWaitEvent")] == [101, 100]
        assert fake.cuCtxGetCurrent() == (0, 100)
    """)


def test_peer_access():
    run("""
        from pyptx.runtime.launch.requests import device_for
        from pyptx.runtime.jit.reflection import reflect
        arrays = reflect([px.empty(1), px.empty(1, device="cuda:1")], [None] * 2, "ab").arrays
        with pytest.raises(px.LaunchError, match="`a` is on cuda:0, but `b` is on cuda:1"):
            device_for(arrays, [], None)
        px.Device("cuda:0").enable_peer_access("cuda:1")
        assert device_for(arrays, [], None) is px.Device("cuda:0")
        assert called("cuCtxEnablePeerAccess") == [(100, (101, 0))]
        assert [context for context, _ in called("cuMemPoolSetAccess")] == [101]
        with pytest.raises(px.DriverError, match="no direct path"):
            px.Device("cuda:1").enable_peer_access("cuda:0")
    """)


def test_out_of_memory_trims_the_pool_and_tries_once_more():
    run("""
        allocate, attempts = fake.cuMemAllocFromPoolAsync, []
        def allocate_or_fail(*args):
            attempts.append(len(called("cuMemPoolTrimTo")))
            return (2, 0) if len(attempts) in (1, 3, 4) else allocate(*args)
        api._functions["cuMemAllocFromPoolAsync"] = allocate_or_fail
        api._functions["cuMemGetInfo"] = lambda: (0, 100, 1 << 33)

        kept = px.asarray([1.0])
        assert attempts == [0, 1]
        with pytest.raises(px.OutOfMemoryError, match="100 of its 8589934592 are free"):
            px.empty(1000)
        assert attempts == [0, 1, 1, 2]
        with pytest.raises(px.OutOfMemoryError, match="are free"):
            px.empty((1 << 33) + 1, px.u8)
        assert len(attempts) == 4  # the driver is not asked for more than the GPU has
        assert (px.asarray([2.0])[0], kept[0]) == (2, 1)
    """)


def test_missing_symbol():
    run("""
        with pytest.raises(px.DriverError, match="has no function cuMemGetInfo"):
            px.Device().context.memory_info()
    """)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_after_cuda_has_started():
    result = run("""
        array = px.asarray([1.0])
        if not os.fork():
            with pytest.raises(px.DriverError, match="forked after CUDA had started"):
                array.numpy()
            print(px.is_available(), px.full(1, 3, device="cpu")[0], flush=True)
            os._exit(0)
        os.wait()
    """)
    assert result.stdout == "False 3\n"
