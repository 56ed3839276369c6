"""A layer and its gradients, against the same in PyTorch in f64."""

import torch

TOLERANCES = {torch.float32: 3e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2, torch.float64: 1e-12}


def randn(*shape, where, dtype=torch.float32):
    return torch.randn(shape, device=where).to(dtype).requires_grad_()


def assert_near(found, exact, tolerance, name=""):
    assert found.shape == exact.shape, name
    size = float(exact.detach().nan_to_num(0, 0, 0).abs().max()) if exact.numel() else 0
    limit = tolerance * max(size, 0.01)
    torch.testing.assert_close(
        found.double(), exact.double(), atol=limit, rtol=0, equal_nan=True, msg=lambda x: name + x
    )


def compare(ours, theirs, *inputs):
    """Gives our results. The inputs that require a gradient are compared by it too."""
    wanted = [x for x in inputs if torch.is_tensor(x) and x.requires_grad]
    wide = [x.double() if torch.is_tensor(x) and x.is_floating_point() else x for x in inputs]
    found, exact = (x if isinstance(x, tuple) else (x,) for x in (ours(*inputs), theirs(*wide)))
    tolerance = max(TOLERANCES[x.dtype] for x in (*wanted, *found))
    for i, pair in enumerate(zip(found, exact, strict=True)):
        assert_near(*pair, tolerance, f"result {i}: ")
    if wanted:
        slopes = [torch.randn_like(x) for x in found]
        gradients = torch.autograd.grad(found, wanted, slopes)
        expected = torch.autograd.grad(exact, wanted, [x.double() for x in slopes])
        for i, pair in enumerate(zip(gradients, expected, strict=True)):
            assert_near(*pair, tolerance, f"gradient {i}: ")
    return found
