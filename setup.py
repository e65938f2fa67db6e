"""Builds the package with its configs, tools and start-up file. pyproject.toml has the metadata."""

import shutil
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

START_UP_FILE = "mmadashift.pth"


class BuildWithConfigs(build_py):
    def run(self) -> None:
        if self.editable_mode:
            # Nothing in build_lib is installed then, and the configs are read from the clone.
            shutil.copy(START_UP_FILE, self.get_finalized_command("install").install_lib)
            return
        # Whatever an earlier build has left there would go into the wheel.
        for earlier in Path(self.build_lib).glob("mmadashift*"):
            shutil.rmtree(earlier) if earlier.is_dir() else earlier.unlink()
        super().run()
        shutil.copy(START_UP_FILE, self.build_lib)
        # mim looks for these under `.mim`.
        target = Path(self.build_lib, "mmadashift", ".mim")
        for folder in ("configs", "tools"):
            shutil.copytree(folder, target / folder, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy("model-index.yml", target)


setup(
    packages=find_packages(include=["mmadashift*"]),
    # An editable install then puts the clone on the path, where editors and mypy find it.
    package_dir={"": "."},
    package_data={"": ["py.typed", "*.html"]},
    cmdclass={"build_py": BuildWithConfigs},
)
