"""Prints what users may install with pyptx, each at the lowest version that is declared for it."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))[
    "project"
]
extras = project["optional-dependencies"]
del extras["dev"]
for requirement in project["dependencies"] + [x for extra in extras.values() for x in extra]:
    versions, _, condition = requirement.partition(";")
    if ">=" not in versions:
        sys.exit(f"pyproject.toml gives no lower bound for {requirement}")
    if versions.startswith("nvidia-"):
        condition = "sys_platform != 'darwin'"  # the extras do not say so
    pin = versions.replace(">=", "==")
    print(f"{pin}; {condition.strip()}" if condition else pin)
