"""Choosing bfloat16 on a CPU."""

import pytest
import torch

from dhd.encoders.runner import choose_precision

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("flags", "chosen"),
    [
        ({"avx2": True}, "float32"),
        ({"avx512_f": True}, "float32"),  # where oneDNN emulates bfloat16, slowly
        ({"avx512_bf16": True}, "bfloat16"),
        ({"amx_bf16": True}, "bfloat16"),
    ],
)
def test_bfloat16_is_chosen_only_with_its_instructions(monkeypatch, caplog, flags, chosen):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: flags)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True)
    assert choose_precision("auto", CPU) == choose_precision(None, CPU) == chosen
    assert choose_precision("float32", CPU) == "float32"
    assert not caplog.text
    assert choose_precision("bfloat16", CPU) == "bfloat16"
    assert ("no bfloat16 instructions" in caplog.text) == (chosen == "float32")
    assert choose_precision("auto", torch.device("cuda")) == "float16"
