"""The networks in 8-bit integers, against float32."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from polystain import Stainer
from polystain.device import to_images
from polystain.positive import brown
from polystain_models.networks import integers
from polystain_models.networks.compact import CompactEncoder
from polystain_models.networks.marker import MarkerDecoder

pytestmark = pytest.mark.skipif(not integers.AVAILABLE, reason="only x86 processors run in integers")
CPU = torch.device("cpu")


@settings(max_examples=4)
@given(st.integers(0, 99), st.booleans())
@torch.no_grad()
def test_any_measured_network_gives_nearly_its_floats(skin, seed, deeper):
    torch.manual_seed(seed)
    networks = CompactEncoder(deeper=deeper, symmetric=deeper), MarkerDecoder()
    seen, new = skin[None, 448:704, 512:768].copy(), skin[None, 864:960, 560:688].copy()
    integers.measure(
        networks, lambda images, encoder, decoder: decoder(encoder(images)), [to_images(seen, CPU)]
    )
    wanted = networks[1](networks[0](to_images(new, CPU))).presence
    encoder, decoder = map(integers.in_integers, networks)
    features = encoder(to_images(new, CPU, torch.uint8))
    assert features.dtype == torch.uint8
    assert (decoder(features).presence - wanted).std() < 0.1 * wanted.std()


def test_the_shipped_model_gives_the_same_stain_and_verdicts_as_in_float32(skin):
    fast, exact = (
        Stainer(device="cpu", half_precision=half).examine_array(skin, ["panCK"], mpp=1.0)["panCK"]
        for half in (True, False)
    )
    assert 0 < (brown(fast.image) != brown(exact.image)).sum() < 0.03 * brown(exact.image).sum()
    assert abs(fast.confidence - exact.confidence)[exact.confidence > 0].mean() < 0.015
    assert fast.qc.flagged_fraction == pytest.approx(exact.qc.flagged_fraction, abs=0.015)


def test_a_processor_without_vnni_gives_the_same_stain(skin, tmp_path):
    np.save(tmp_path / "he", rgb := skin[448:704, 512:768])
    program = "import numpy as n, polystain as p; n.save('v', p.Stainer(device='cpu')"
    program += ".stain_array(n.load('he.npy'), ['panCK'], mpp=1.0, qc='warn')['panCK'])"
    subprocess.run(
        [sys.executable, "-c", program],
        cwd=tmp_path,
        env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"},
        check=True,
    )
    here = Stainer(device="cpu").stain_array(rgb, ["panCK"], mpp=1.0, qc="warn")["panCK"]
    assert abs(np.load(tmp_path / "v.npy") - here.astype(int)).mean() < 0.3
