"""Finds and downloads the weights that an hf:// address names."""

import re
from collections.abc import Callable

from ..errors import InputError, abridge

_ADDRESS = re.compile(r"hf://([^/@]+/[^/@]+)(?:@(refs/pr/\d+|[^/]+))?(?:/(.*))?")
_USUAL_NAMES = ("model.safetensors", "pytorch_model.bin")
_ENDINGS = (".safetensors", ".pth", ".pt", ".bin")


def download_from_hub(source: str) -> str:
    """Returns the file's path in the hub's cache."""
    from huggingface_hub import hf_hub_download, list_repo_files, utils

    if not (address := _ADDRESS.fullmatch(source)):
        raise InputError(f"{source} must have the form hf://OWNER/NAME[@REVISION][/FILE].")
    repository, revision, name = address.groups()

    def download(name: str) -> str:
        return str(hf_hub_download(repository, name, revision=revision))

    try:
        if name:
            return download(name)
        return _usual_file(download) or download(
            _only_weights(source, list_repo_files(repository, revision=revision))
        )
    # Each of these is a kind of the one after it.
    except utils.GatedRepoError as error:
        raise InputError(
            f"{repository} is gated. Accept its terms on its Hugging Face page, and log in with "
            "`hf auth login` or by setting HF_TOKEN."
        ) from error
    except utils.RepositoryNotFoundError as error:
        raise InputError(
            f"Hugging Face has no repository {repository}, or it is private and you are not "
            "logged in."
        ) from error
    except utils.LocalEntryNotFoundError as error:
        raise InputError(
            f"Cannot read {source}: it is not in the cache, and Hugging Face cannot be reached or "
            "refuses it. Download the file elsewhere and give its path."
        ) from error
    except utils.EntryNotFoundError as error:
        raise InputError(f"The repository {repository} has no file {name}.") from error
    except utils.RevisionNotFoundError as error:
        raise InputError(f"{repository} has no branch, tag or commit {revision!r}.") from error


def _usual_file(download: Callable[[str], str]) -> str | None:
    """These need no list of the files, and so come from the cache when the hub is out of reach."""
    from huggingface_hub import utils

    unreachable = None
    for name in _USUAL_NAMES:
        try:
            return download(name)
        except utils.LocalEntryNotFoundError as error:
            unreachable = error
        except utils.EntryNotFoundError:
            continue
    if unreachable:
        raise unreachable
    return None


def _only_weights(source: str, files: list[str]) -> str:
    found = [name for name in files if name.endswith(_ENDINGS)]
    if not found:
        raise InputError(f"{source} has no file that ends in {', '.join(_ENDINGS)}.")
    # The same weights may be there in several formats.
    if len({name.rpartition(".")[0] for name in found}) > 1:
        raise InputError(
            f"{source} has several files of weights: {abridge(found, 8)}. "
            f"Name one, as in {source.rstrip('/')}/{found[0]}"
        )
    return next(name for ending in _ENDINGS for name in found if name.endswith(ending))
