import contextlib
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open

import neuroenvs
from neuroenvs import storage
from tests.cases import CLONE, FORMATS, LOG_TWIN

STORED = sorted(FORMATS.glob("*/*.safetensors"))


def test_every_format_version_has_files():
    versions = {int(path.parent.name) for path in STORED}
    assert versions >= set(range(1, storage.FORMAT_VERSION + 1))


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_stored_file_opens_whole_and_saves_again(path, tmp_path):
    expected = json.loads(path.with_suffix(".json").read_text())
    opener = neuroenvs.Trajectories.load if path.stem == "data" else neuroenvs.load
    opener(path).save(tmp_path / "again")
    for item in (opener(path), opener(tmp_path / "again")):
        if path.stem == "data":
            for name, episodes in expected.items():
                assert [a.tolist() for a in getattr(item, name)] == episodes
            continue
        x, u = np.array(expected["x"]), np.array(expected["u"])
        np.testing.assert_allclose(
            item.outputs(x, u[:, None])[:, 0], expected["outputs"], atol=1e-8
        )
        np.testing.assert_allclose(item.uncertainty(x, u), expected["uncertainty"], rtol=1e-4)
        assert item.card.model == expected["model"]


def rewritten(path, change):
    with safe_open(LOG_TWIN, "numpy") as file:
        header = json.loads(file.metadata()["neuroenvs"])
    tensors = safetensors.numpy.load_file(LOG_TWIN)
    change(header, tensors)
    safetensors.numpy.save_file(tensors, path, {"neuroenvs": json.dumps(header)})


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda p: p.write_bytes(Path(LOG_TWIN).read_bytes()[:-40]), "truncated"),
        (lambda p: p.write_bytes(b""), "truncated"),
        (lambda p: safetensors.numpy.save_file({"w": np.ones(3)}, p), "not a neuroenvs twin"),
        (lambda p: rewritten(p, lambda h, t: h.update(format_version=99)), "newer format"),
        (lambda p: rewritten(p, lambda h, t: h.update(kind="data set")), "holds a data set"),
        (lambda p: rewritten(p, lambda h, t: t["coefficients"].fill(1)), "checksum"),
        (lambda p: rewritten(p, lambda h, t: h["spec"].update(coordinates=1)), "damaged"),
        (lambda p: rewritten(p, lambda h, t: h["architecture"]["terms"].pop()), "damaged"),
    ],
)
def test_bad_file_is_refused_with_its_name_and_the_cause(damage, cause, tmp_path):
    damage(path := tmp_path / "bad.safetensors")
    with pytest.raises(ValueError, match=f"bad.safetensors.*{cause}"):
        neuroenvs.load(path)


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 6))
@settings(max_examples=300)
def test_any_flipped_bit_is_noticed_or_changes_nothing(tmp_path_factory, place, bit):
    path, twin = tmp_path_factory.getbasetemp() / "flipped.safetensors", neuroenvs.load(LOG_TWIN)
    path.unlink(missing_ok=True)  # `save` would not replace what the last example left.
    twin.save(path)
    whole = path.read_bytes()
    content = bytearray(whole)
    content[int(place * len(content))] ^= 1 << bit
    path.write_bytes(content)
    with contextlib.suppress(ValueError):
        neuroenvs.load(path).save(path)
        assert path.read_bytes() == whole


def test_interrupted_save_leaves_the_old_file_whole(tmp_path, monkeypatch):
    (path := tmp_path / "twin.safetensors").write_bytes(old := Path(CLONE).read_bytes())

    def interrupted(file, content):
        file.write_text("half")
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "write_bytes", interrupted)
    with pytest.raises(KeyboardInterrupt):
        neuroenvs.load(LOG_TWIN).save(path)
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [(path.name, old)]


@pytest.mark.parametrize(
    "edit", [lambda seen: seen[:, :-1], lambda seen: seen * np.nan, lambda seen: seen[::-1]]
)
def test_a_card_that_does_not_suit_its_twin_is_damage(edit, tmp_path):
    card = (twin := neuroenvs.load(LOG_TWIN)).card
    replace(twin, card=replace(card, state_range=edit(card.state_range))).save(tmp_path / "a")
    with pytest.raises(ValueError, match=r"damaged.*state_range"):
        neuroenvs.load(tmp_path / "a")
