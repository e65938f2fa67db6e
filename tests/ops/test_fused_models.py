"""The kernels inside whole networks, and beside torch's other features."""

import copy
import weakref

import pytest
import torch
from mmengine.analysis import FlopAnalyzer
from torch import nn
from torch.utils.data import DataLoader

from mmadashift import AdaShiftB, AdaShiftResNet, FractionalSwish
from mmadashift.errors import InputError
from mmadashift.ops.branches import Branch, convolve
from mmadashift.ops.fused.dispatch import fused_kernels

from ..backbones.test_every_backbone import FAMILIES
from ..sampling import slow
from ..tiny import BACKBONE, assert_same_weights
from .sites import Site, plain, results


def train(model, device, layout=torch.contiguous_format, steps=20):
    torch.manual_seed(1)
    model.to(device, memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    x = torch.randn(8, 3, 48, 40).to(device, memory_format=layout)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        logits = model(x)[-1]
        logits = logits.mean((2, 3)) if logits.ndim == 4 else logits
        loss = nn.functional.cross_entropy(logits, torch.arange(8, device=device))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@pytest.mark.usefixtures("on_kernels")
@pytest.mark.parametrize(
    ("family", "act_cfg", "options"),
    [
        ("cifar11", "adashift-b", dict(drop_path_rate=0.2)),
        ("resnet18", "adashift-b", dict(norm_eval=True, frozen_stages=0)),
        ("resnet18", "adashift-ma-n3", dict(with_cp=True)),
        ("resnet18", "adashift-hyb", dict(norm_cfg=dict(type="GN", num_groups=2))),
        ("resnet18", "fractional-swish", {}),
        ("convnext", "adashift-x", dict(layer_scale_init_value=1.0)),
    ],
    ids=str,
)
def test_twenty_steps_follow_the_plain_losses(device, family, act_cfg, options, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model = FAMILIES[family].build(act_cfg, **options).train()
    expected = plain(train, copy.deepcopy(model), device)
    assert expected[-1] < expected[0]
    assert train(model, device) == pytest.approx(expected, rel=2e-3, abs=1e-4)


@pytest.mark.each_value
@pytest.mark.usefixtures("on_kernels")
@pytest.mark.parametrize(
    "act_cfg", ["adashift-b", "adashift-ma", "adashift-hyb", "fractional-relu"]
)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference_equals_plain_and_leaves_its_input(device, act_cfg, layout, mode, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model = AdaShiftResNet(**BACKBONE | dict(depth=26), act_cfg=act_cfg)
    train(model, device, layout, steps=2)
    x = torch.randn(4, 3, 67, 45).to(device, memory_format=layout)
    kept = x.clone()
    with mode():
        torch.testing.assert_close(model.eval()(x), plain(model, x), atol=1e-4, rtol=1e-4)
    assert torch.equal(x, kept)


@pytest.mark.usefixtures("on_kernels")
@pytest.mark.parametrize("layer", ["b", "ma", "swish"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_training_gives_the_same_bits_on_any_number_of_threads(layer, layout):
    pytest.importorskip("numba")
    site, before, outcomes = Site(layer, 40, shortcut="training"), torch.get_num_threads(), []
    inputs = [torch.randn(3, 40, 45, 31).to(memory_format=layout) for _ in range(3)]
    for threads in (1, 3):
        torch.set_num_threads(threads)
        outcome, _ = results(copy.deepcopy(site), inputs[:2], inputs[2])
        assert torch.get_num_threads() == threads
        # Torch itself sums the gradients of the shift's parameters.
        outcomes.append({k: v for k, v in outcome.items() if not k.startswith("layer.")})
    torch.set_num_threads(before)
    assert_same_weights(*outcomes)


class Activated:
    def __init__(self):
        self.layer, self.x = AdaShiftB(16).requires_grad_(False), torch.randn(4, 16, 40, 40)

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return self.layer(self.x)


@pytest.mark.usefixtures("on_kernels")
def test_forked_loader_workers_can_use_the_kernels_after_the_parent():
    data, before = Activated(), torch.get_num_threads()
    torch.set_num_threads(2)
    expected = data[0]
    loader = DataLoader(data, None, num_workers=2, multiprocessing_context="fork", timeout=60)
    outputs = list(loader)
    torch.set_num_threads(before)
    torch.testing.assert_close(outputs, [expected] * 2)


@pytest.mark.usefixtures("on_kernels")
def test_hooks_still_see_the_convolution_and_the_norm(device):
    conv, norm = nn.Conv2d(3, 4, 1).to(device), nn.BatchNorm2d(4).to(device).eval()
    x, seen = torch.randn(2, 3, 5, 5, device=device), []
    with torch.no_grad():
        expected = [conv(x), norm(conv(x))]
        for module in (conv, norm):
            module.register_forward_hook(lambda module, inputs, output: seen.append(output))
        AdaShiftB(4).to(device)(convolve(conv, norm, x))
    torch.testing.assert_close(seen, expected)


def test_a_norm_of_another_width_is_refused(device):
    branch = Branch(torch.randn(2, 4, 3, 3, device=device), nn.BatchNorm2d(3).to(device))
    with pytest.raises(InputError, match="does not fit 4 channels"):
        AdaShiftB(4).to(device)(branch)


def test_a_second_derivative_names_the_switch_and_works_with_it(device):
    layer, x = AdaShiftB(3).to(device), torch.randn(2, 3, 3, 3, device=device, requires_grad=True)
    with pytest.raises(InputError, match="MMADASHIFT_FUSED=0"):
        torch.autograd.grad(layer(x).sum(), x, create_graph=True)
    with fused_kernels(False):
        assert torch.autograd.grad(layer(x).sum(), x, create_graph=True)[0].requires_grad


@pytest.mark.usefixtures("on_kernels")
@pytest.mark.parametrize("act_cfg", ["adashift-b", slow("adashift-hyb"), "fractional-swish"])
class TestWhatRecordsOperators:
    @pytest.fixture
    def model(self, act_cfg):
        stages = dict(num_stages=1, strides=(1,), dilations=(1,))
        return AdaShiftResNet(
            **BACKBONE, **stages, act_cfg=act_cfg, zero_init_residual=False
        ).eval()

    def test_compile(self, model):
        is_current = torch.__version__ >= "2.4"
        compiled = torch.compile(model.train(), backend="aot_eager", fullgraph=is_current)
        x = torch.randn(2, 3, 32, 32, requires_grad=True)
        gradients = [
            torch.autograd.grad(each(x)[0].square().sum(), x) for each in (compiled, model)
        ]
        torch._dynamo.reset()
        torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)

    def test_trace(self, model):
        traced, x = torch.jit.trace(model, torch.zeros(2, 3, 32, 32)), torch.randn(2, 3, 32, 32)
        torch.testing.assert_close(traced(x), model(x), atol=1e-4, rtol=1e-4)

    @pytest.mark.skipif(torch.__version__ < "2.4", reason="needs a working torch.export")
    def test_export(self, model):
        exported = torch.export.export(model, (torch.zeros(2, 3, 32, 32),)).module()
        x = torch.randn(2, 3, 32, 32)
        torch.testing.assert_close(exported(x), model(x), atol=1e-4, rtol=1e-4)

    def test_flop_counting(self, model):
        x = torch.zeros(1, 3, 32, 32)
        model(x)
        counts = FlopAnalyzer(model, x).by_operator()
        assert counts["batch_norm"] > 0
        assert counts == plain(FlopAnalyzer(model, x).by_operator)


@pytest.mark.usefixtures("on_kernels")
def test_per_sample_gradients_by_vmap():
    layer, x = AdaShiftB(3), torch.randn(2, 3, 4, 4, requires_grad=True)
    mapped = torch.func.vmap(torch.func.grad(lambda one: layer(one[None]).sum()))(x)
    torch.testing.assert_close(mapped, torch.autograd.grad(layer(x).sum(), x)[0])


@pytest.mark.usefixtures("on_kernels")
@pytest.mark.large
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_indices_past_two_to_the_31(device, layout):
    layer, norm = AdaShiftB(16, 1).to(device), nn.BatchNorm2d(16).to(device).eval()
    one = torch.randn(1, 16, 512, 512).to(device, torch.bfloat16, memory_format=layout)
    outcomes = []
    for samples in (1, 513):
        x = one.expand(samples, -1, -1, -1).contiguous(memory_format=layout).requires_grad_()
        y = layer(Branch(x, norm))
        (gradient,) = torch.autograd.grad(y, x, y)
        outcomes.append((y[-1].detach().clone(), gradient[-1].clone()))
    assert x.numel() > 2**31
    torch.testing.assert_close(*outcomes)


@pytest.mark.usefixtures("on_kernels")
def test_inference_follows_a_changed_order():
    layer, x = FractionalSwish(3), torch.randn(2, 3, 4, 4)
    with torch.no_grad():
        for order in (0.2, 0.2, 0.9):
            layer.raw_order.data.fill_(order)
            torch.testing.assert_close(layer(x), plain(layer, x))


@pytest.mark.parametrize("is_global", [False, True])
@pytest.mark.parametrize("kind", ["forward_pre", "forward", "full_backward_pre", "full_backward"])
def test_no_kind_of_hook_on_a_norm_is_skipped(device, kind, is_global):
    model = AdaShiftResNet(14, "adashift-b", stem_channels=4, base_channels=4).to(device)
    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    seen = set()

    def watch(module, *_):
        seen.add(module)

    if is_global:
        handles = [getattr(torch.nn.modules.module, f"register_module_{kind}_hook")(watch)]
    else:
        handles = [getattr(norm, f"register_{kind}_hook")(watch) for norm in norms]
    try:
        model(torch.randn(2, 3, 64, 64, device=device, requires_grad=True))[-1].sum().backward()
    finally:
        for handle in handles:
            handle.remove()
    assert seen >= set(norms)


@pytest.mark.skipif(not hasattr(torch.compiler, "is_exporting"), reason="needs torch 2.7")
@pytest.mark.parametrize("backend", ["aot_eager", slow("inductor")])
@pytest.mark.parametrize(
    "options",
    [("training", "training", True), ("frozen", "none"), slow(("none", None, False, "bounded"))],
    ids=str,
)
def test_a_compiled_site_is_one_operator_with_the_same_bits(device, backend, options):
    site, graphs = Site("b", 20, *options).to(device), []
    inputs = [
        torch.randn(3, 20, 5, 7, device=device).to(memory_format=torch.channels_last)
        for _ in site.norms
    ]
    expected, _ = results(copy.deepcopy(site), inputs, inputs[0])

    def watch(graph, examples):
        graphs.append(graph.code)
        return torch._dynamo.lookup_backend(backend)(graph, examples)

    torch._dynamo.reset()
    inputs = [x.requires_grad_() for x in inputs]
    y = torch.compile(site, backend=watch, fullgraph=True)(*inputs)
    y.backward(inputs[0].detach())
    torch._dynamo.reset()
    assert [code.count("torch.ops.mmadashift.site") for code in graphs] == [1]
    actual = dict(site.named_buffers()) | {name: p.grad for name, p in site.named_parameters()}
    actual |= {f"input {index}": x.grad for index, x in enumerate(inputs)} | dict(y=y)
    del expected["inferred"]
    assert_same_weights({name: actual[name] for name in expected}, expected)


@pytest.mark.skipif(torch.__version__ < "2.4", reason="needs a working torch.export")
@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_graph_has_none_of_our_operators(strict):
    x = torch.randn(2, 4, 3, 3).to(memory_format=torch.channels_last)
    assert (
        "ops.mmadashift"
        not in torch.export.export(AdaShiftB(4), (x,), strict=strict).graph_module.code
    )


@pytest.mark.usefixtures("on_kernels")
def test_a_shift_modules_graph_is_freed_by_the_backward_pass(device):
    site, held = Site("x", 8).to(device), []

    def pack(tensor):
        held.append(weakref.ref(kept := tensor.detach()))
        return kept

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        y = site(torch.randn(2, 8, 9, 9, device=device, requires_grad=True))
    assert sum(each().shape == (2, 25, 8) for each in held) >= 3
    y.sum().backward()
    assert not any(each() is not None for each in held)


@pytest.mark.gpu
@pytest.mark.parametrize("layer", ["b", "ma", "swish"])
def test_a_step_can_be_captured_in_a_cuda_graph(layer):
    site = Site(layer, 64, shortcut="training").cuda()
    inputs = [torch.randn(4, 64, 14, 14, device="cuda", requires_grad=True) for _ in range(2)]
    expected, _ = results(copy.deepcopy(site), inputs, inputs[0].detach())
    graphed = torch.cuda.make_graphed_callables(site, tuple(inputs))
    actual = torch.autograd.grad(graphed(*inputs), inputs[0], inputs[0].detach())
    torch.testing.assert_close(actual[0], expected["input 0"])


@pytest.mark.usefixtures("on_kernels")
@pytest.mark.parametrize("layer", ["b", "ma"])
def test_an_observer_sees_the_shift_on_either_path(device, layer):
    site, seen = Site(layer, 8).to(device), []
    site.layer.observer, x = seen.append, torch.randn(2, 8, 9, 9, device=device)
    assert "FusedSite" in site(x).grad_fn.name()
    plain(site, x)
    torch.testing.assert_close(*seen, atol=1e-4, rtol=1e-4)
