"""hf:// addresses, against a stand-in for the hub that raises the real library's errors."""

import pytest
import torch
from huggingface_hub import utils
from safetensors.torch import save_file

from mmadashift.checkpoints.reading import read_checkpoint
from mmadashift.errors import InputError

FILES = {
    ("team/safe", None): ["model.safetensors", "pytorch_model.bin", "v2/a.safetensors"],
    ("team/safe", "v1.0"): ["pytorch_model.bin", "old.pth"],
    ("team/safe", "refs/pr/3"): ["model.safetensors"],
    ("team/one", None): ["README.md", "weights/net.pth"],
    ("team/two", None): ["a.pth", "b.pth"],
    ("team/none", None): ["README.md"],
}


def error(name):
    """Their constructors differ between releases."""
    kind = getattr(utils, name)
    return kind.__new__(kind)


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    def files(repository, revision):
        for name, fault in dict(gated="GatedRepoError", far="LocalEntryNotFoundError").items():
            if repository == f"team/{name}":
                raise error(fault)
        if (repository, revision) not in FILES:
            raise error("RevisionNotFoundError" if revision else "RepositoryNotFoundError")
        return FILES[repository, revision]

    def download(repository, name, revision):
        if name not in files(repository, revision):
            raise error("EntryNotFoundError")
        path = name.replace("/", "_")
        save = save_file if name.endswith(".safetensors") else torch.save
        save({f"{revision}:{name}": torch.ones(1)}, path)
        return path

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setattr("huggingface_hub.list_repo_files", files)


@pytest.mark.parametrize(
    ("address", "found"),
    [
        ("safe", "None:model.safetensors"),
        ("safe/v2/a.safetensors", "None:v2/a.safetensors"),
        ("safe@v1.0", "v1.0:pytorch_model.bin"),
        ("safe@v1.0/old.pth", "v1.0:old.pth"),
        ("safe@refs/pr/3", "refs/pr/3:model.safetensors"),
        ("one", "None:weights/net.pth"),
    ],
)
def test_the_file_that_an_address_means(address, found):
    assert list(read_checkpoint(f"hf://team/{address}")["state_dict"]) == [found]


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("gated", "team/gated is gated"),
        ("absent", "no repository team/absent"),
        ("far", "cannot be reached"),
        ("safe@v9", "no branch, tag or commit 'v9'"),
        ("safe/b.pth", "has no file b.pth"),
        ("two", "Name one, as in hf://team/two/a.pth"),
        ("none", "no file that ends in"),
        ("", "must have the form"),
    ],
)
def test_each_fault_is_named(address, message):
    with pytest.raises(InputError, match=message):
        read_checkpoint(f"hf://team/{address}")
