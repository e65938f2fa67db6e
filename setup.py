"""Copies the configs and tools into the wheel. All metadata is in pyproject.toml."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithConfigs(build_py):
    def run(self) -> None:
        super().run()
        # `.mim` is where OpenMMLab packages keep these folders.
        target = Path(self.build_lib, "mmadashift", ".mim")
        shutil.rmtree(target, ignore_errors=True)
        for folder in ("configs", "tools"):
            shutil.copytree(folder, target / folder, ignore=shutil.ignore_patterns("__pycache__"))


setup(cmdclass={"build_py": BuildWithConfigs})
