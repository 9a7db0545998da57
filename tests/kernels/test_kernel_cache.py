"""Machine code is made once and when needed, used only while whole and current, and needs no disk."""

import os
import pty
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from llvmlite.binding import get_host_cpu_features

from shardmill.kernels.helpers import usable_cores
from shardmill.kernels.numba_internals import PORTABLE
from tests.support.machine import program

SOURCES = {
    "__init__": "",
    "limits": "STEP = 10\nSHIFT = 100",
    "inner": """
        from shardmill.kernels import inline
        from toy.limits import STEP

        @inline
        def step(n):
            return n + STEP
        """,
    "outer": """
        from shardmill.kernels import kernel, on_demand
        from toy import limits
        from toy.inner import step

        @kernel
        def total(n: int) -> int:
            return step(n) + limits.SHIFT

        @kernel
        def double(n: int) -> int:
            return 2 * n

        @on_demand
        @kernel
        def twice_total(n: int) -> int:
            return 2 * total(n)
        """,
}
COMPILED, LOADED = 0, 1


class Install:
    """A small package with three kernels, and a user who is bound by permissions even if that is root."""

    def __init__(self, root):
        self.package, self.home, self.temporary = (root / name for name in ("toy", "home", "tmp"))
        for folder in (self.package, self.home, self.temporary):
            folder.mkdir()
        for name, text in SOURCES.items():
            (self.package / f"{name}.py").write_text(textwrap.dedent(text))

    def command(self, code):
        """Give a call that runs a script that has no `__main__` guard."""
        script = self.package.parent / "script.py"
        script.write_text(textwrap.dedent(code))
        env = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))}
        env |= {"HOME": str(self.home), "TMPDIR": str(self.temporary)}
        bound = [program("setpriv"), "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
        return partial(subprocess.run, [*bound, sys.executable, "-B", script], env=env, text=True)

    def output(self, code, copies=1):
        """Give the words that a script prints, or that several copies of it print when started at once."""
        run = self.command(code)
        with ThreadPoolExecutor(copies) as pool:
            runs = list(pool.map(lambda _: run(capture_output=True), range(copies)))
        assert [(done.returncode, done.stderr) for done in runs] == [(0, "")] * copies
        return [word for done in runs for word in done.stdout.split()]

    def run(self):
        """Give the kernel's answer, and whether its code came from disk."""
        code = "from toy.outer import total; stored = total.load(); print(total(1), int(stored))"
        return tuple(map(int, self.output(code)))

    def stored(self):
        return sorted(path.name.partition("-")[0] for path in self.package.glob("__pycache__/*.kernel"))

    def edit(self, name, old, new):
        path = self.package / f"{name}.py"
        path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def install(tmp_path):
    yield Install(tmp_path)
    subprocess.run(["chmod", "-R", "u+w", tmp_path], check=True)


def lock(*folders):
    subprocess.run(["chmod", "-R", "a-w", *folders], check=True)


def test_an_edit_of_anything_that_a_kernel_uses_compiles_it_again(install):
    assert install.run() == (111, COMPILED)
    install.edit("inner", "n + STEP", "n - STEP")
    assert install.run() == (91, COMPILED)
    install.edit("limits", "STEP = 10", "STEP = 20")
    assert install.run() == (81, COMPILED)
    install.edit("limits", "SHIFT = 100", "SHIFT = 200")
    assert install.run() == (181, COMPILED)
    install.edit("limits", "SHIFT", "UNUSED = 1\nSHIFT")
    assert install.run() == (181, LOADED)


def test_a_truncated_or_altered_file_is_made_again(install):
    install.run()
    for damage in (
        lambda data: data[: len(data) // 2],
        lambda data: data.replace(b"ELF", b"elf")[:-1] + b"!",
    ):
        for path in install.package.glob("__pycache__/*.kernel"):
            path.write_bytes(damage(path.read_bytes()))
        assert install.run() == (111, COMPILED)
    assert install.run() == (111, LOADED)


def test_a_read_only_install_uses_the_code_that_came_with_it(install):
    install.run()
    lock(install.package, install.home)
    assert install.run() == (111, LOADED)


@pytest.mark.skipif(not get_host_cpu_features().get("avx2"), reason="It runs code for AVX2.")
def test_portable_code_is_used_by_each_processor_that_can_run_it(install):
    def run(name, features):
        code = f"""
            import os
            os.environ.update(NUMBA_CPU_NAME={name!r}, NUMBA_CPU_FEATURES={features!r})
            from toy.outer import total, twice_total
            stored = total.load()
            print(twice_total(1), int(stored))
            """
        return tuple(map(int, install.output(code)))

    assert run(*PORTABLE) == (222, COMPILED)
    assert run("haswell", PORTABLE[1] + ",+pclmul") == (222, LOADED)
    assert install.run() == (111, LOADED)
    assert run("ivybridge", "+avx,+sse4.2,-avx2") == (222, COMPILED)
    before = len(install.stored())
    install.output("""
        from shardmill.kernels import compiling
        from toy.outer import total
        compiling.defined_kernels = lambda: [total]
        compiling.compile_everything()
        """)
    assert len(install.stored()) == before + 1


def test_with_a_read_only_install_and_home_it_compiles_once(install):
    lock(install.package, install.home)
    assert [install.run(), install.run()] == [(111, COMPILED), (111, LOADED)]


def test_a_temporary_folder_that_others_can_write_to_is_not_used(install):
    lock(install.package, install.home)
    install.run()
    (private,) = install.temporary.iterdir()
    private.chmod(0o777)
    assert install.run() == (111, COMPILED)


def test_only_the_kernel_that_is_called_is_compiled(install):
    install.run()
    assert install.stored() == ["outer.total"]


def test_a_kernel_can_call_another_that_was_stored_earlier(install):
    install.run()
    assert install.output("from toy.outer import twice_total; print(twice_total(1))") == ["222"]


def test_an_upgrade_under_a_running_process_does_not_store_old_code_as_new(install):
    code = """
        from toy import inner, outer
        from pathlib import Path
        path = Path(inner.__file__)
        path.write_text(path.read_text().replace("n + STEP", "n - STEP"))
        print(outer.total(1))
        """
    assert install.output(code) == ["111"]
    assert install.run() == (91, COMPILED)


EXPECTING = """
    from shardmill.kernels import expecting, usual_kernels
    from toy.outer import double, total
    with expecting(usual_kernels("toy")):
        print(double.is_ready, total(1), double.is_ready)
    """


def test_the_first_call_compiles_all_that_are_expected_and_a_later_run_loads_only_its_own(install):
    assert install.output(EXPECTING) == ["False", "111", "True"]
    assert install.stored() == ["outer.double", "outer.total"]
    assert install.output(EXPECTING) == ["False", "111", "False"]


def test_with_nowhere_to_write_all_is_compiled_in_memory(install):
    lock(install.package, install.home, install.temporary)
    # tempfile would pass over a locked TMPDIR, and take /tmp.
    pinned = f"\n    import tempfile; tempfile.tempdir = {str(install.temporary)!r}"
    assert install.output(pinned + EXPECTING) == ["False", "111", "True"]
    assert install.stored() == []


@pytest.mark.skipif(usable_cores() < 2, reason="a helper needs a second core")
def test_a_helper_compiles_for_its_parent(install):
    code = """
        from shardmill.kernels.helpers import helpers_for
        from toy.outer import double, total
        import time
        with helpers_for([total.name, double.name]):
            while not double.load():
                time.sleep(0.02)
        print(double(4))
        """
    assert install.output(code) == ["8"]


def test_processes_and_threads_that_start_at_once_compile_a_kernel_once(install):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        from numba.core.event import install_recorder
        from toy.outer import double
        with install_recorder("numba:compile") as compiling, ThreadPoolExecutor(4) as pool:
            print(sum(pool.map(double, range(4))), "compiled" if compiling.buffer else "loaded")
        """
    assert sorted(install.output(code, copies=3)) == ["12", "12", "12", "compiled", "loaded", "loaded"]


def test_a_terminal_gets_a_bar_that_is_erased_at_the_end(install):
    screen, terminal = pty.openpty()
    install.command(EXPECTING)(stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    shown = os.read(screen, 2**16).decode()
    os.close(screen)
    os.close(terminal)
    assert shown.startswith("\rCompiling for this machine, which happens once [--------------------] 0/2")
    assert shown.endswith("\r\x1b[K")
