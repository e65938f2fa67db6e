"""The --device option."""

import argparse

import torch
from mmengine.device import get_device

from ..errors import InputError


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default=get_device(), help="default: %(default)s")


def usable_device(name: str) -> torch.device:
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"Cannot use --device {name}: {str(error).splitlines()[0]}") from error
