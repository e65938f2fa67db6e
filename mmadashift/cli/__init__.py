"""The `mmadashift` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import gc
import sys
from collections.abc import Sequence
from importlib import import_module

from ..errors import InputError
from ..version import __version__

COMMANDS = {
    "train": "train a detector, segmentor or classifier",
    "check-data": "show what is found in a data folder, and draw samples with their labels",
    "test": "evaluate a checkpoint",
    "predict": "write drawn results and JSON for images and videos",
    "compare": "train and score several activations under several seeds",
    "report": "rebuild a comparison's table, CSV and page from its results.json",
    "visualize": "draw what the activations do on an image",
    "list": "show the shipped configs and the activation schemes",
    "convert": "convert a checkpoint of the AdaShift authors' code",
    "publish": "write a checkpoint to share, or a folder for the Hugging Face Hub",
    "export": "write a model as ONNX, and check it",
    "verify": "check that a config repeats and resumes bit for bit",
    "benchmark": "measure speed and memory against the model's original activation",
    "sample-data": "generate the demo's detection data",
    "doctor": "check this environment and say how to mend it",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="mmadashift", description="AdaShift for OpenMMLab.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    parsers = {
        name: subparsers.add_parser(name, help=summary, description=summary)
        for name, summary in COMMANDS.items()
    }
    name = parser.parse_args(argv[:1]).command
    try:
        # Only the chosen command is imported, so that doctor needs no working library.
        command = import_module(f".{name.replace('-', '_')}", __name__)
        command.add_arguments(parsers[name])
        command.run(parsers[name].parse_intermixed_args(argv[1:], argparse.Namespace(argv=argv)))
    except InputError as error:
        # From a loader's worker it comes at the end of that worker's traceback.
        print(f"error: {str(error).rpartition('InputError: ')[2].strip()}", file=sys.stderr)
        return 1
    except ImportError as error:
        print(
            f"error: {error}\nRun `mmadashift doctor` to check this environment.", file=sys.stderr
        )
        return 1
    except OSError as error:
        if not error.filename:
            raise
        print(f"error: Cannot use {error.filename}: {error.strerror}.", file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        print(f"\nStopped. {stop}".rstrip(), file=sys.stderr)
        return 130
    _leave_process_group()
    return 0


def _leave_process_group() -> None:
    """Stop the group's threads: one that frees a tensor while Python exits aborts the process."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        # The first rank may be serving the group's store.
        distributed.barrier()
        # The threads stop with the group's last reference, and a finished runner's cycles hold one.
        gc.collect()
        distributed.destroy_process_group()
