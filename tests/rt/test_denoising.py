import numpy as np
import pytest

import pyptx as px
from pyptx import rt


@pytest.mark.gpu
@pytest.mark.parametrize(("hdr", "guides", "channels"), [(True, 2, 3), (True, 0, 4), (False, 1, 3)])
def test_noise_goes_and_edges_stay(gpu, hdr, guides, channels):
    if not rt.has_optix():
        pytest.skip("needs OptiX")
    y, x = np.mgrid[:150, :201]
    albedo = np.where(((x // 25 + y // 25) % 2)[..., None], [0.7, 0.2, 0.2], [0.1, 0.3, 0.6])
    clean = albedo * (20 if hdr else 1)
    noisy = clean * np.random.default_rng(0).uniform(0.6, 1.4, (*x.shape, 1))
    image = np.dstack([noisy, x / 200])[..., :channels]
    given = [("albedo", albedo), ("normal", np.broadcast_to([0.0, 0, 1], albedo.shape))][:guides]
    found = rt.denoise(image, hdr=hdr, **dict(given))
    assert isinstance(found, np.ndarray) and found.shape == image.shape
    assert np.abs(found[..., :3] - clean).mean() < 0.25 * np.abs(noisy - clean).mean()
    np.testing.assert_allclose(found[..., 3:], image[..., 3:], atol=1e-3)
    torch = pytest.importorskip("torch")
    for where in "cuda", "cpu":
        again = rt.denoise(torch.tensor(image, device=where), hdr=hdr, **dict(given))
        assert again.device.type == where
        np.testing.assert_allclose(again.cpu(), found, atol=0.02 * clean.max())


def test_refusals(cpu):
    image = np.zeros((4, 5, 3))
    with pytest.raises(px.DriverError, match="has_optix"):
        rt.denoise(image)
    with pytest.raises(ValueError, match=r"`albedo` must be \(4, 5, 3\)"):
        rt.denoise(image, albedo=image[:2])
    with pytest.raises(ValueError, match="together with `albedo`"):
        rt.denoise(image, normal=image)
