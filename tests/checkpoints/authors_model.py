"""The authors' four ResNets as functions of their state dicts, written from the formulas.

It shares no code with the package, and stands in for their code, which the tests cannot fetch.
"""

import torch
from torch.nn import functional as F

# The layer at the stem, act1, act2 and the merge.
KINDS = dict(
    b=("b", "b", "b", "b"),
    ma=("ma_proj", "ma", "ma", "ma"),
    n3=("n2", "n2", "n2", "n1"),
    hyb=("hyb_ma", "hyb_ma", "b_proj", "merge"),
)


class AuthorsResNet:
    """Draws each tensor when it is first used, so one call fills `weights`."""

    def __init__(self, scheme, blocks, width=16, classes=10):
        self.kinds, self.blocks, self.width, self.classes = KINDS[scheme], blocks, width, classes
        self.weights = {}

    def tensor(self, key, *shape, centre=0.0):
        spread = 0.3 if len(shape) == 1 else torch.Size(shape[1:]).numel() ** -0.5
        return self.weights.setdefault(key, centre + spread * torch.randn(shape))

    def conv(self, name, x, outputs, size, stride=1):
        weight = self.tensor(f"{name}.weight", outputs, x.shape[1], size, size)
        return F.conv2d(x, weight, None, stride, size // 2)

    def bn(self, name, x):
        count = x.shape[1]
        variance = self.weights.setdefault(f"{name}.running_var", 0.5 + torch.rand(count))
        self.weights[f"{name}.num_batches_tracked"] = torch.tensor(5)
        mean, bias = (self.tensor(f"{name}.{part}", count) for part in ("running_mean", "bias"))
        return F.batch_norm(x, mean, variance, self.tensor(f"{name}.weight", count, centre=1), bias)

    def ln(self, name, t):
        count = t.shape[-1]
        gain, bias = (
            self.tensor(f"{name}.weight", count, centre=1),
            self.tensor(f"{name}.bias", count),
        )
        return F.layer_norm(t, [count], gain, bias, 1e-6)

    def attention(self, name, kind, main, x):
        count, patch = x.shape[1], x.shape[2] // 7
        tokens = F.avg_pool2d(main if kind == "n1" else x, patch).flatten(2).transpose(1, 2)
        tokens = tokens.repeat(1, 1, 2) if kind == "n1" else tokens
        q, k, v = (self.ln(f"{name}.{'norm' * (kind == 'hyb_ma')}{r}", tokens) for r in "qkv")
        if kind == "n1":
            q = sum(q.chunk(2, 2)) / 2
            k, v = (torch.cat(t.chunk(2, 2), 1) for t in (k, v))
        heads = max(1, count // dict(n1=128, n2=32).get(kind, 64))
        parts = zip(*(t.chunk(heads, 2) for t in (q, k, v)), strict=True)
        mixed = torch.cat([F.scaled_dot_product_attention(*part) for part in parts], 2)
        if kind in ("ma", "n1"):
            shift = self.ln(f"{name}.rect", mixed)
        else:
            projection = self.tensor(f"{name}.rect.0.weight", count, count)
            shift = self.ln(f"{name}.rect.1", mixed @ projection.T)
        grid = shift.transpose(1, 2).unflatten(2, (7, 7))
        return grid.repeat_interleave(patch, 2).repeat_interleave(patch, 3)

    def merge(self, name, main, shortcut):
        block, means = name.rpartition(".")[0], []
        for branch, conv in ((main, "conv3"), (shortcut, "downsample.0")):
            mean = branch.mean((2, 3))
            if (weight := self.weights.get(f"{block}.{conv}.weight")) is not None:
                mean = mean.unflatten(1, (weight.shape[1], -1)).mean(2) @ weight.flatten(1).T
            means.append(mean)
        both = torch.cat(means, 1) + self.tensor(f"{name}.bias", 2 * main.shape[1])
        return sum(self.ln(f"{name}.norm", both).chunk(2, 1))

    def act(self, name, kind, main, shortcut=0):
        x, count = main + shortcut, main.shape[1]
        if kind == "merge":
            shift = self.merge(name, main, shortcut)[..., None, None]
        elif kind in ("b", "b_proj"):
            mean = x.mean((2, 3))
            if kind == "b_proj":
                weight = self.tensor(f"{name}.proj.weight", count, count)
                mean = F.linear(mean, weight, self.tensor(f"{name}.proj.bias", count))
            shift = self.ln(f"{name}.norm", mean)[..., None, None]
        else:
            shift = self.attention(name, kind, main, x)
        return x * torch.sigmoid(x + shift)

    def block(self, name, x, width, stride):
        _, first, second, last = self.kinds
        y = self.bn(f"{name}.bn1", self.conv(f"{name}.conv1", x, width, 1))
        y = self.conv(f"{name}.conv2", self.act(f"{name}.act1", first, y), width, 3, stride)
        y = self.act(f"{name}.act2", second, self.bn(f"{name}.bn2", y))
        y = self.bn(f"{name}.bn3", self.conv(f"{name}.conv3", y, 4 * width, 1))
        if name.endswith(".0"):
            x = self.conv(f"{name}.downsample.0", x, 4 * width, 1, stride)
            x = self.bn(f"{name}.downsample.1", x)
        return self.act(f"{name}.{'mixer' if last == 'n1' else 'act3'}", last, y, x)

    def __call__(self, images):
        x = self.bn("bn1", self.conv("conv1", images, self.width, 7, 2))
        x = F.max_pool2d(self.act("act1", self.kinds[0], x), 3, 2, 1)
        for stage, count in enumerate(self.blocks):
            for index in range(count):
                stride = 2 if stage and not index else 1
                x = self.block(f"layer{stage + 1}.{index}", x, self.width << stage, stride)
        weight = self.tensor("fc.weight", self.classes, x.shape[1])
        return F.linear(x.mean((2, 3)), weight, self.tensor("fc.bias", self.classes))
