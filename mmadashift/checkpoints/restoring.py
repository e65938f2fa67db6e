"""`restore`, which rebuilds a swapped model from its weights."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from torch import nn

from ..activations.act_cfg import ActConfig, build_activation
from ..activations.base import Activation, Foreign
from ..activations.gates import GATES
from ..activations.record import (
    ANY_CURVE,
    Record,
    Weights,
    read_records,
    signature_of,
    with_prefix,
    without_prefix,
)
from ..activations.schemes import SCHEMES, LayerConfig
from ..activations.shifts import Shift
from ..activations.sites.probes import Probe, image_probes
from ..activations.sites.renaming import recorded_names, records_with_sources
from ..activations.sites.rule import learned
from ..activations.sites.site import MatchOptions, Sited, sites_in
from ..activations.swap.any_model import Model, check_model, trace_example
from ..activations.swap.placing import Swap, layer_of
from ..activations.swap.tracing import Trace, trace_first
from ..errors import InputError, abridge
from .migration import migrate


def restore(
    stock_model: Model,
    weights: Mapping[str, Any] | str | os.PathLike[str],
    *,
    scheme: ActConfig | None = None,
    example_input: Any = None,
) -> Model:
    """Put the layers that the weights have into a stock model, load them all, and return it.

    Args:
        weights: A state dict, a checkpoint's source, or a folder from `save_pretrained`.
        scheme: As given to the swap. It is needed for a gate or a module of your own.
        example_input: It is needed if the model takes more than tensors and plain values.
    """
    check_model(stock_model)
    if sites_in(stock_model):
        raise InputError("The model has our activations already. Call its load_state_dict.")
    own = stock_model.state_dict(keep_vars=True)
    state = _under_own_names(_read(weights), own)
    if (
        hasattr(stock_model, "from_pretrained")
        and _is_folder(weights)
        and own.keys() - state.keys()
    ):
        state = _as_transformers_reads(type(stock_model), weights, state)
    records = {n: r for n, r in records_with_sources(state).items() if not n.endswith(ANY_CURVE)}
    if not records:
        raise InputError(
            "The weights record none of our activations. Load stock weights as usual, and then "
            "call swap_activations."
        )
    _require_stock_weights(own, state, tuple(f"{name}." for name in records))
    configs = {name: _config_of(name, record, state, scheme) for name, record in records.items()}
    traced, probe = _trace(stock_model, records, example_input)

    def choose(path: str, source: str | None) -> LayerConfig | None:
        here = [name for name in records if f"{name}.".startswith(f"{path}.")]
        fitting = [name for name in here or records if source and records[name].source == source]
        older = [name for name in here if records[name].format < 4 or not records[name].source]
        return next((configs[name] for name in fitting or older), None)

    swap = Swap(stock_model, traced, choose, MatchOptions(), is_trained=lambda path, source: True)
    placed = recorded_names([Sited(site.path, None, site) for site in swap.sites], records)
    if lacking := [name for name in records if name not in placed.values()]:
        raise InputError(f"The model has no place for the weights' activations {abridge(lacking)}.")
    swap.apply(probe)
    stock_model.load_state_dict(state, strict=False)
    return stock_model


def _read(weights: Any) -> Weights:
    if isinstance(weights, Mapping):
        return migrate(dict(weights.get("state_dict", weights)))
    if not isinstance(weights, str | os.PathLike):
        raise InputError(
            f"weights must be a state dict, a file or a folder, got {type(weights).__name__}."
        )
    # Imported here, so that a state dict needs torch alone.
    from .reading import read_checkpoint

    files: list[Any] = [weights]
    if _is_folder(weights):
        folder = Path(weights).expanduser()
        # A large model is saved in several parts.
        patterns = ("model.safetensors", "model-*-of-*.safetensors", "pytorch_model*.bin")
        files = next(filter(None, (sorted(folder.glob(each)) for each in patterns)), [])
        if not files:
            raise InputError(f"{weights} has no model.safetensors and no pytorch_model.bin.")
    return {k: v for file in files for k, v in read_checkpoint(str(file))["state_dict"].items()}


def _is_folder(weights: Any) -> bool:
    return not isinstance(weights, Mapping) and Path(weights).expanduser().is_dir()


def _as_transformers_reads(kind: Any, folder: Any, state: Weights) -> Weights:
    """Give a folder's weights the model's keys. transformers 5 saves under its older names."""
    renamed = dict(kind.from_pretrained(Path(folder).expanduser()).state_dict())
    for name, record in read_records(state).items():
        renamed |= with_prefix(without_prefix(state, f"{name}."), f"{record.path or name}.")
    return renamed


def _under_own_names(state: Weights, own: Weights) -> Weights:
    """Strip the prefixes of wrappers, and give a classifier of ours the stock model's keys."""
    state = {key.removeprefix("module.").removeprefix("_orig_mod."): v for key, v in state.items()}
    if own.keys() & state.keys():
        return state
    return without_prefix(state, "backbone.") | without_prefix(state, "head.")


def _require_stock_weights(own: Weights, state: Weights, layers: tuple[str, ...]) -> None:
    # Of tied weights, safetensors keeps one.
    given = {id(own[key]) for key in own if key in state}
    counts = "num_batches_tracked"
    if missing := [k for k, v in own.items() if id(v) not in given and not k.endswith(counts)]:
        raise InputError(f"The weights lack {abridge(missing)}. Build the model that was saved.")
    if surplus := [key for key in learned(state) if key not in own and not key.startswith(layers)]:
        raise InputError(f"The model lacks {abridge(surplus)}. Build the model that was saved.")
    for key in (key for key in own if key in state and own[key].shape != state[key].shape):
        raise InputError(
            f"{key} has shape {tuple(state[key].shape)}, but {tuple(own[key].shape)} in the model. "
            "Build the model that was saved, with its number of classes."
        )


def _config_of(name: str, record: Record, state: Weights, scheme: ActConfig | None) -> LayerConfig:
    """The config of a recorded layer. Before format 4, one of the schemes' layers must fit it."""
    if scheme is not None:
        return layer_of(scheme)
    entries = learned(without_prefix(state, f"{name}."))
    if record.layer is None:
        width = next((len(v) for k, v in entries.items() if k.endswith("out_norm.bias")), 64)
        for config in chain(*([each.layer, *each.resnet.values()] for each in SCHEMES.values())):
            layer = build_activation(config, channels=width) if config else nn.Identity()
            keys = learned(
                (layer if isinstance(layer, Activation) else Foreign(1, layer)).state_dict()
            )
            if signature_of(layer) == record.signature and keys.keys() == entries.keys():
                return config or {}
    else:
        # A file names only classes that are imported already, and are activations or their parts.
        stock = (getattr(nn, each) for each in nn.modules.activation.__all__)
        kinds = chain(stock, GATES.values(), _subclasses(Shift), _subclasses(Activation))
        known = GATES | {kind.__name__: kind for kind in kinds}
        with suppress(KeyError):
            parts = ("type", "shift", "gate")
            return {k: known[v] if k in parts and v else v for k, v in record.layer.items()}
    raise InputError(
        f"Cannot rebuild {record.signature} at {name}. Import its class if it is one of your own, "
        "or give restore the scheme of the swap."
    )


def _subclasses(kind: type) -> Iterator[type]:
    each: type
    for each in kind.__subclasses__():
        yield each
        yield from _subclasses(each)


def _trace(model: nn.Module, records: Mapping[str, Record], example: Any) -> tuple[Trace, Probe]:
    if example is not None:
        return trace_example(model, example)
    described = next((record.inputs for record in records.values() if record.inputs), None)
    recorded = [Probe.from_description(described)] if described else []
    return trace_first(model, [*recorded, *image_probes(model)], "Give restore an example_input.")
