"""`./dev platforms`: runs tests on Windows' Python under Wine, Arm's under QEMU, and Python 3.14.

It needs x86-64 Linux. Each platform is set up in build/platforms on first use, from conda-forge and
PyPI, and again when this file or pyproject.toml changes.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
SETTINGS = (ROOT / "pyproject.toml").read_text("utf-8")
PROJECT = tomllib.loads(SETTINGS)["project"]
EXTRAS = PROJECT["optional-dependencies"]
FOR_TESTS = [*PROJECT["dependencies"], *EXTRAS["nvrtc"], "cloudpickle", "mpmath", "pytest"]
EMULATED_PYTHON = "3.12"

# LLVM learns the processor from this file, and QEMU would show it the host's.
NEOVERSE_N1 = """\
processor\t: 0
Features\t: fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp asimdrdm lrcpc dcpop asimddp
CPU implementer\t: 0x41
CPU part\t: 0xd0c
"""


class Platform(NamedTuple):
    programs: dict[str, str]  # that it needs, and the Debian packages that have each
    set_up: Callable[[Path], None]  # leaves a program named `python` in the folder
    build_driver: str = ""  # the command for the stand-in, if the tests cannot use `cc`


def run(*command: str | Path, cwd: Path = ROOT) -> None:
    if subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL).returncode:
        sys.exit(f"this failed: {shlex.join(map(str, command))}")


def install_python(prefix: Path, platform: str, *packages: str) -> None:
    channel = "--override-channels", "--channel", "conda-forge", "--platform", platform
    run("micromamba", "create", "--quiet", "--yes", "--prefix", prefix, *channel, *packages)


def install_wheels(target: Path, tags: list[str], *requirements: str) -> None:
    options = ["--quiet", "--no-compile", "--only-binary=:all:", "--no-warn-conflicts"]
    options += [f"--python-version={EMULATED_PYTHON}", *(f"--platform={tag}" for tag in tags)]
    run(sys.executable, "-m", "pip", "install", *options, "--target", target, *requirements)


def write_script(path: Path, *command: str | Path) -> None:
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n', "utf-8")
    path.chmod(0o755)


def set_up_windows(folder: Path) -> None:
    prefix = folder / "conda"
    install_python(prefix, "win-64", f"python={EMULATED_PYTHON}")
    (prefix / "DLLs/_wmi.pyd").unlink()  # Wine 8 aborts in it, and `platform` can do without
    # pip reads the conditions of requirements as for Linux, so it misses pytest's colorama.
    wheels = *FOR_TESTS, *EXTRAS["tools"], "colorama"
    install_wheels(prefix / "Lib/site-packages", ["win_amd64"], *wheels)
    wine = (
        "env",
        f"WINEPREFIX={folder / 'wine'}",
        "WINEDEBUG=-all",
        # Microsoft's own C library, which conda has, in place of Wine's; and no dialogues.
        "WINEDLLOVERRIDES=ucrtbase=n,b;mscoree=;mshtml=;winedbg.exe=d",
        "wine",
    )
    run(*wine, "winecfg", "-v", "win10")
    write_script(folder / "python", *wine, prefix / "python.exe")


def set_up_arm(folder: Path) -> None:
    prefix = folder / "conda"
    packages = f"python={EMULATED_PYTHON}", "sysroot_linux-aarch64=2.28", "libstdcxx"
    install_python(prefix, "linux-aarch64", *packages)
    site = prefix / f"lib/python{EMULATED_PYTHON}/site-packages"
    versions = "_2_28", "_2_27", "_2_26", "_2_24", "2014"
    install_wheels(site, [f"manylinux{x}_aarch64" for x in versions], *FOR_TESTS)
    # A program that the guest starts runs on the host, so ptxas must be the host's.
    install_wheels(folder / "host", ["manylinux2014_x86_64"], "--no-deps", *EXTRAS["tools"])
    (site / "host.pth").write_text(str(folder / "host"), "utf-8")
    system = prefix / "aarch64-conda-linux-gnu/sysroot"
    (system / "proc").mkdir()
    (system / "proc/cpuinfo").write_text(NEOVERSE_N1, "utf-8")
    # `-0` makes this script `sys.executable`, so that tests can start Python again.
    qemu = "qemu-aarch64-static", "-cpu", "neoverse-n1", "-L", system, "-0", folder / "python"
    write_script(folder / "python", *qemu, prefix / "bin/python")


def set_up_python_3_14(folder: Path) -> None:
    install_python(folder / "conda", "linux-64", "python=3.14", "pip")
    write_script(folder / "python", folder / "conda/bin/python")
    pip = folder / "python", "-m", "pip", "install", "--quiet", "--no-compile"
    run(*pip, *FOR_TESTS, *EXTRAS["dev"])


PLATFORMS = {
    "python3.14": Platform({}, set_up_python_3_14),
    "windows": Platform(
        {"wine": "wine wine64", "x86_64-w64-mingw32-gcc": "gcc-mingw-w64-x86-64-win32"},
        set_up_windows,
        "x86_64-w64-mingw32-gcc -shared -static -o nvcuda.dll",
    ),
    "arm": Platform(
        {
            "qemu-aarch64-static": "qemu-user-static",
            "aarch64-linux-gnu-gcc": "gcc-aarch64-linux-gnu libc6-dev-arm64-cross",
        },
        set_up_arm,
        "aarch64-linux-gnu-gcc -shared -fPIC -Wl,-soname,libcuda.so.1 -o libcuda.so.1",
    ),
}


def missing_programs(platform: Platform) -> list[str]:
    sources = {name: f"apt-get install {x}" for name, x in platform.programs.items()}
    sources["micromamba"] = "conda-forge has it"
    return [f"`{name}` ({source})" for name, source in sources.items() if not shutil.which(name)]


def python_for(name: str) -> Path:
    folder = ROOT / "build/platforms" / name
    stamp, recipe = folder / "installed", SETTINGS + Path(__file__).read_text("utf-8")
    if not stamp.exists() or stamp.read_text("utf-8") != recipe:
        print(f"setting up {folder}", flush=True)
        if folder.exists():
            shutil.rmtree(folder)
        folder.mkdir(parents=True)
        PLATFORMS[name].set_up(folder)
        stamp.write_text(recipe, "utf-8")
    return folder / "python"


def passes(name: str, arguments: list[str]) -> bool:
    suites = " ".join((HERE / "suites.txt").read_text("utf-8").split())
    python = python_for(name)
    command = [python, "-m", "pytest", "-o", f"testpaths={suites}", *arguments]
    environment = os.environ.copy()
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # many tests start a process
    if build := PLATFORMS[name].build_driver:
        run(*build.split(), ROOT / "tests/driver/old_driver.c", cwd=python.parent)
        environment["STAND_IN_DRIVER"] = str(python.parent.relative_to(ROOT))
    # Under Wine, Python cannot start if its output is a file.
    with subprocess.Popen(
        command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as tests:
        while text := tests.stdout.read1():
            os.write(sys.stdout.fileno(), text)
    return not tests.returncode


def main(arguments: list[str]) -> None:
    names = [arguments.pop(0)] if arguments and arguments[0] in PLATFORMS else list(PLATFORMS)
    for name in names:
        if missing := missing_programs(PLATFORMS[name]):
            sys.exit(f"testing on {name} needs {' and '.join(missing)}")
    if failed := [name for name in names if not passes(name, arguments)]:
        sys.exit(f"failed on {' and '.join(failed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
