"""Time ``annotate`` from a distant server beside a local run: ``python -m benchmarks.remote bench-data``.

The server is on loopback and waits before each answer. It shares the cores with the command.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from aiohttp import web

from benchmarks.atlas import ATLASES, ensure
from benchmarks.measure import gpucycle, machine, side_by_side


@contextmanager
def serving(folder: Path, delay: float) -> Iterator[str]:
    """The address of a server of ``folder`` that waits ``delay`` seconds before each answer."""

    async def answer(request: web.Request) -> web.StreamResponse:
        await asyncio.sleep(delay)
        return web.FileResponse(files[request.path]) if request.path in files else web.Response(status=404)

    files = {f"/{path.relative_to(folder).as_posix()}": path for path in folder.rglob("*") if path.is_file()}
    loop = asyncio.new_event_loop()
    application = web.Application()
    application.router.add_get("/{key:.*}", answer)
    runner = web.AppRunner(application, access_log=None)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def measure(folder: Path, atlas: str, delay: float, repeats: int) -> dict[str, object]:
    path = ensure(atlas, folder.resolve())
    os.environ["no_proxy"] = "127.0.0.1"
    with serving(path, delay) as url, tempfile.TemporaryDirectory() as scratch:
        commands = {
            name: gpucycle(
                "annotate", where, "-o", Path(scratch, name), "--groupby", "tissue", "--device", "cpu"
            )
            for name, where in {"local": path, "remote": url}.items()
        }
        timings = side_by_side(commands, repeats)
    return {
        "machine": machine(),
        "atlas": atlas,
        "delay_s": delay,
        **{name: timing.record() for name, timing in timings.items()},
        "remote_over_local": round(timings["remote"].median / timings["local"].median, 2),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the atlas is, or is to be generated")
    parser.add_argument("--atlas", choices=ATLASES, default="benchmark")
    parser.add_argument("--delay", type=float, default=0.05, help="seconds before each answer")
    parser.add_argument("--repeats", type=int, default=3)
    print(json.dumps(measure(**vars(parser.parse_args())), indent=2))
