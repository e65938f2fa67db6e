"""Joins the processes that a launcher has started."""

import os

import torch
from mmengine.device import get_device
from mmengine.dist import init_dist

from ..errors import InputError

# Each variable of torchrun's, with Open MPI's name for it and that of MPICH and Intel MPI.
_MPI_VARIABLES = dict(
    RANK=("OMPI_COMM_WORLD_RANK", "PMI_RANK"),
    WORLD_SIZE=("OMPI_COMM_WORLD_SIZE", "PMI_SIZE"),
    LOCAL_RANK=("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"),
    LOCAL_WORLD_SIZE=("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"),
)


def adopt_mpi_ranks() -> None:
    """Set what torchrun would. mmengine's own way leaves LOCAL_RANK, and so the device, at 0."""
    for name, sources in _MPI_VARIABLES.items():
        if not (found := [os.environ[each] for each in sources if each in os.environ]):
            raise InputError("--launcher mpi needs mpirun: mpirun -n N python SCRIPT ...")
        os.environ[name] = found[0]
    if os.environ["LOCAL_WORLD_SIZE"] == os.environ["WORLD_SIZE"]:
        os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
    elif "MASTER_ADDR" not in os.environ:
        raise InputError(
            "On several machines, name the first one: mpirun -x MASTER_ADDR=HOST with Open MPI, "
            "or mpirun -genv MASTER_ADDR HOST with MPICH."
        )
    os.environ.setdefault("MASTER_PORT", "29500")


def join_processes(launcher: str, dist_cfg: dict[str, object]) -> None:
    """What this leaves undone, mmengine's runner does."""
    if launcher == "mpi":
        adopt_mpi_ranks()
    if launcher in ("mpi", "pytorch") and get_device() == "cpu":
        # mmengine would select a CUDA device first.
        torch.distributed.init_process_group("gloo")
    elif launcher == "mpi" and dist_cfg.get("backend") != "smddp":
        init_dist("pytorch", **dist_cfg)
