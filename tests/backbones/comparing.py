import torch


def randomised(model):
    """Make every norm and shift differ, so that a swapped or skipped one shows."""
    for value in model.state_dict().values():
        if value.ndim == 1 and value.is_floating_point():
            value.uniform_(0.5, 1.0)
    return model


def assert_same_outputs(ours, stock):
    x = torch.randn(2, 3, 67, 45)
    for training in (False, True):
        outputs = []
        for model in (ours, stock):
            model.train(training)
            torch.manual_seed(1)
            outputs.append(model(x))
        torch.testing.assert_close(*outputs, rtol=0, atol=0)


def count_parameters(*modules):
    return sum(parameter.numel() for module in modules for parameter in module.parameters())
