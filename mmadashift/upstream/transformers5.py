"""Switches off mmpretrain 1.2's multimodal models when transformers 5 is installed.

They import names that transformers 5 removed, which makes all of `mmpretrain.models` fail.
"""

from types import ModuleType


def apply(dependency: ModuleType) -> None:
    if dependency.satisfy_requirement("transformers>=5.0.0"):
        vars(dependency).update(WITH_MULTIMODAL=False)
