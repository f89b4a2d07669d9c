"""What the commands set before JAX starts: the compile cache, and the thread pool."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT
from jax._src.lru_cache import LRUCache

import dnc
from dnc._cli import compile_cache, startup

LIBC, LIBC_VERSION = platform.libc_ver()
PROGRAM = b"compiled code" * 9
DAMAGE = {
    "empty": lambda entry, other: b"",
    "cut short": lambda entry, other: entry[:-5],
    "one byte changed": lambda entry, other: entry[:50] + b"?" + entry[51:],
    "another's": lambda entry, other: other,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_not_served_and_is_written_again(damage):
    cache = compile_cache.checked(LRUCache)("cache", max_size=-1)
    cache.put("a", PROGRAM)
    cache.put("b", PROGRAM[::-1])
    first, second = sorted(Path("cache").iterdir())
    first.write_bytes(DAMAGE[damage](first.read_bytes(), second.read_bytes()))
    assert cache.get("a") is None
    cache.put("a", PROGRAM)
    assert (cache.get("a"), cache.get("b")) == (PROGRAM, PROGRAM[::-1])


def test_jax_uses_the_checked_cache():
    script = """
import os, pathlib, jax
from dnc._cli import startup

startup.start("cpu")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
events = []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name))

def hits():
    jax.clear_caches()
    assert jax.jit(lambda x: 2 * x)(4).item() == 8
    return events.count("/jax/compilation_cache/cache_hits")

assert hits() == 0
for entry in pathlib.Path(os.environ["XDG_CACHE_HOME"]).rglob("*-cache"):
    entry.write_bytes(entry.read_bytes()[:99])
assert (hits(), hits()) == (0, 1)
"""
    own = {"XDG_CACHE_HOME": str(Path.cwd()), "JAX_COMPILATION_CACHE_DIR": ""}
    command = [sys.executable, "-W", "error::UserWarning", "-c", script]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | own, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "cores, usable, chosen, threads",
    [(4, 4, None, "4"), (4, 1, None, "4"), (192, 192, None, "8"), (192, 192, "48", "48")],
)
def test_xlas_threads_follow_neither_a_large_host_nor_the_cores_allowed(
    cores, usable, chosen, threads, monkeypatch
):
    monkeypatch.setattr(os, "environ", {"PJRT_NPROC": chosen} if chosen else {})
    monkeypatch.setattr(os, "cpu_count", lambda: cores)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(usable), raising=False)
    startup.fix_thread_counts()
    assert os.environ["PJRT_NPROC"] == threads


@pytest.mark.parametrize(
    "settings, seeds, threads",
    [
        (dict(workers=32), 1, "24"),
        (dict(workers=32, oversubscribe=True), 1, "32"),
        (dict(workers=32, strategy="sync"), 1, "8"),
        (dict(), 40, "40"),
        (dict(), 1, "8"),
    ],
)
def test_xla_has_a_thread_for_each_worker_or_seed(settings, seeds, threads, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(startup.machine, "usable_cores", lambda: 24)
    startup.fix_thread_counts(startup.threads_at_once(dnc.TrainConfig(**settings), seeds))
    assert os.environ["PJRT_NPROC"] == threads


@pytest.mark.skipif(LIBC != "glibc" or LIBC_VERSION < "2.36", reason="needs a recent glibc")
@pytest.mark.parametrize(
    "free, own, is_kept",
    [(2**33, {}, True), (2**29, {}, False), (2**33, {"MALLOC_ARENA_MAX": "2"}, False)],
)
def test_a_freed_buffer_is_kept_unless_memory_is_short_or_the_user_chose(free, own, is_kept):
    script = f"""
import psutil
from dnc._cli import startup

startup.machine.usable_memory = lambda: {free}
startup.keep_freed_memory()
before = psutil.Process().memory_info().rss
b"x" * 10**8
print(psutil.Process().memory_info().rss - before)
"""
    others = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
    grown = int(subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=others | own))
    assert (grown > 5 * 10**7) == is_kept


@pytest.mark.parametrize("flags, threads", [((), 12), (("--strategy=sync",), 1)])
def test_a_comparisons_workers_get_their_threads(flags, threads, cli, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(startup, "start", lambda *given: sys.exit(given[3]))
    arguments = "--models=lstm", "--tasks=copy", "--folder=out", "--sweep=workers=1,12"
    assert cli("compare", *arguments, *flags)[0] == threads
