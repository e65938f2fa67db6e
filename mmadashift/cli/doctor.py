"""`mmadashift doctor`."""

import argparse

from ..analysis.environment import CHECKS
from ..errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command takes no arguments."""


def run(args: argparse.Namespace) -> None:
    passed: set[str] = set()
    failed = []
    for check in CHECKS:
        if waiting := [name for name in check.needs if name not in passed]:
            print(f"skip  {check.name}: needs {', '.join(waiting)}")
            continue
        try:
            print(f"ok    {check.name}: {check.probe()}", flush=True)
            passed.add(check.name)
        except Exception as error:  # Broken installs fail in every way.
            print(f"FAIL  {check.name}: {type(error).__name__}: {error}")
            print(f"      To mend: {check.remedy}", flush=True)
            failed.append(check.name)
    if failed:
        raise InputError(f"This environment does not work. Failed: {', '.join(failed)}.")
    print("This environment works.")
