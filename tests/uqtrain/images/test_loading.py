import json
import pickle
import shutil
import threading
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.uqtrain.images.samples import TINY, dicom, film, tiny_backbone, write
from uqtrain.data.npz import read_npz, write_npz
from uqtrain.errors import InputError
from uqtrain.images import ImageSource, load_images


class Counting:
    """A mapper that works through pickles, answers in reverse, and records what it was given."""

    def __init__(self):
        self.calls = 0
        self.views = []

    def __call__(self, extractor, batches):
        self.calls += 1
        remote = pickle.loads(pickle.dumps(extractor))
        for batch in reversed(list(batches)):
            self.views += [(file.id, view) for file in batch.files for view in file.views]
            yield pickle.loads(pickle.dumps(remote(pickle.loads(pickle.dumps(batch)))))


@pytest.fixture
def source(folder):
    return ImageSource(folder, backbone=TINY)


def load(source, cache):
    mapper = Counting()
    return load_images(source, cache=cache, mapper=mapper), mapper


def add_images(folder, count):
    for number in range(100, 100 + count):
        write(folder / "well" / f"{number}.png", film(number))


def test_rows_match_their_files_in_whatever_order_batches_return(source, cache):
    add_images(source.path, 40)
    dataset, _ = load(source, cache)
    backbone = tiny_backbone()
    seeds = [int(name.split("/")[1].removesuffix(".png")) for name in dataset.ids]
    inputs = np.stack([backbone.preprocess(film(seed).astype(np.float32) / 255) for seed in seeds])
    expected = backbone.module.eval()(torch.tensor(inputs)).detach()
    np.testing.assert_allclose(dataset.features, expected, atol=1e-5)
    assert dataset.classes == ("ill", "well")
    assert dataset.views is None
    assert str(cache.parent) not in json.dumps(dataset.encoding)


def test_second_load_extracts_nothing_even_after_a_move(source, cache, tmp_path):
    first, _ = load(source, cache)
    second, mapper = load(replace(source, path=source.path.rename(tmp_path / "moved")), cache)
    assert mapper.calls == 0
    assert second.fingerprint() == first.fingerprint()


def test_new_and_changed_images_cost_only_themselves(source, cache):
    load(source, cache)
    add_images(source.path, 10)
    assert len(load(source, cache)[1].views) == 10
    write(source.path / "ill/0.png", film(50))
    assert load(source, cache)[1].views == [("ill/0.png", 0)]


def test_raising_augment_extracts_only_new_views(source, cache, tmp_path):
    one, _ = load(replace(source, augment=1), cache)
    three, mapper = load(replace(source, augment=3), cache)
    assert sorted(view for _, view in mapper.views) == [2] * 6 + [3] * 6
    np.testing.assert_array_equal(three.views[:, :1], one.views)
    afresh, _ = load(replace(source, augment=3), tmp_path / "other")
    np.testing.assert_allclose(afresh.views, three.views, atol=1e-5)
    assert len(np.unique(np.concatenate([three.features, *three.views]), axis=0)) == 6 * 4


def test_interrupted_extraction_resumes(source, cache):
    add_images(source.path, 40)

    def interrupted(extractor, batches):
        yield extractor(next(iter(batches)))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        load_images(source, cache=cache, mapper=interrupted)
    steps = []
    load_images(source, cache=cache, progress=lambda done, total: steps.append((done, total)))
    assert steps == [(0, 14), (14, 14)]


def test_files_are_read_when_their_batch_is_due(source, cache):
    add_images(source.path, 40)
    with pytest.raises(InputError, match=r"5\.png changed while"):
        load_images(source, cache=cache, progress=lambda n, _: n and write(source.path / "well/5.png", b"x"))


@pytest.mark.parametrize("kept", [0, 100, -30])
def test_truncated_cache_is_recomputed(source, cache, kept):
    first, _ = load(source, cache)
    (shard,) = cache.rglob("*.npz")
    shard.write_bytes(shard.read_bytes()[:kept])
    second, mapper = load(source, cache)
    assert len(mapper.views) == 6
    np.testing.assert_allclose(second.features, first.features, atol=1e-6)


def test_overlapping_loads_agree_to_the_bit(source, cache):
    others = []

    def overtaken(extractor, batches):
        others.append(load_images(source, cache=cache))
        for extracted in map(extractor, batches):
            yield replace(extracted, features=extracted.features + 1e-6)

    assert load_images(source, cache=cache, mapper=overtaken).fingerprint() == others[0].fingerprint()


def test_other_weights_or_preprocessing_miss_the_cache(source, cache, tmp_path, monkeypatch):
    first, _ = load(source, cache)
    state = tiny_backbone().module.state_dict()
    torch.save(state | {"1.bias": torch.ones(2)}, tmp_path / "own.pt")
    second, _ = load(replace(source, weights=tmp_path / "own.pt"), cache)
    np.testing.assert_allclose(second.features, first.features + 1, atol=1e-5)
    assert second.encoding["weights_sha256"] != first.encoding["weights_sha256"]
    monkeypatch.setattr("uqtrain.images.backbones.pretrained.PREPROCESSING", -1)
    assert len(load(source, cache)[1].views) == 6


def test_files_whose_decoding_changed_miss_the_cache_and_others_do_not(folder, source, cache, monkeypatch):
    write(folder / "well/scan.dcm", dicom(film(11)))
    write(folder / "well/deep.png", film(12).astype(np.uint16))
    with monkeypatch.context() as earlier:
        earlier.setattr("uqtrain.images.extraction.revision", lambda head: "")
        load(source, cache)
    assert sorted(load(source, cache)[1].views) == [("well/deep.png", 0), ("well/scan.dcm", 0)]
    assert load(source, cache)[1].views == []


def test_groups_join_patients_and_identical_images(folder, cache):
    write(folder / "twin.dcm", dicom(255 - film(1), "MONOCHROME1"))
    shutil.copy(folder / "well/4.png", folder / "copy.png")
    rows = [
        *("ill/0.png,ill,a", "ill/1.png,ill,a", "twin.dcm,well,b", "well/3.png,well,b"),
        *("well/4.png,well,c", "copy.png,well,", "well/5.png,well,", "ill/2.png,ill,"),
    ]
    labels = write(folder / "labels.csv", "\n".join(["path,label,patient", *rows]).encode())
    dataset, mapper = load(ImageSource(labels, group="patient", backbone=TINY), cache)
    assert dataset.groups.tolist() == [0, 0, 0, 0, 1, 1, 2, 3]
    assert len(mapper.views) == 7
    assert dataset.notes[-1].endswith("wrong:\n  ill/1.png (ill) = twin.dcm (well)")


def test_unreadable_images_are_all_listed_and_can_be_skipped(source, cache):
    write(source.path / "ill/bad.png", b"<html>")
    write(source.path / "well/empty.jpg", b"")
    (source.path / "well/link.png").symlink_to("nowhere")
    with pytest.raises(InputError, match=r"(?s)3 of the 9.*bad.png.*empty.jpg.*link.png.*skip_unreadable"):
        load(source, cache)
    dataset, mapper = load(replace(source, skip_unreadable=True), cache)
    assert mapper.calls == 0
    assert dataset.columns["path"].tolist() == dataset.ids.tolist()
    assert len(dataset) == 6
    assert "well/empty.jpg: the file is empty" in dataset.notes[-1]


def test_a_failure_is_retried_once_the_file_can_be_decoded(source, cache, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("uqtrain.images.pictures.MAX_PIXELS", 1)
        with pytest.raises(InputError, match="6 of the 6"):
            load(replace(source, skip_unreadable=True), cache)
    assert len(load(source, cache)[0]) == 6


def test_threads_decode_side_by_side_and_change_nothing(source, cache, tmp_path):
    (source.path / "ill" / "cut.png").write_bytes((source.path / "ill" / "0.png").read_bytes()[:60])
    source = replace(source, augment=2, skip_unreadable=True)
    together, filters = threading.Barrier(3, timeout=20), list(warnings.filters)

    def with_threads(extractor, batches):
        backbone = extractor.factory()

        def preprocess(picture):
            together.wait()  # Unless three are in here at once, it fails.
            return backbone.preprocess(picture)

        extractor.factory = lambda: replace(backbone, preprocess=preprocess)
        return (extractor(batch, device="cpu", threads=3) for batch in batches)

    alone, threaded = load_images(source, cache=cache), load_images(source, cache=tmp_path / "b", mapper=with_threads)
    assert threaded.fingerprint() == alone.fingerprint()
    assert (threaded.notes, warnings.filters) == (alone.notes, filters)


def test_features_written_to_a_file_keep_their_source_unless_they_are_edited(source, cache, tmp_path):
    images = load_images(replace(source, augment=1), cache=cache)
    write_npz(images, file := tmp_path / "features.npz")
    read = read_npz(file)
    assert (read.fingerprint(), read.encoding, read.notes) == (images.fingerprint(), images.encoding, images.notes)
    assert read.columns.to_dict() == images.columns.to_dict()

    arrays = dict(np.load(file))
    np.savez(file, **arrays | {"X": 2 * arrays["X"]})
    assert (read_npz(file).encoding, read_npz(file).views) == ({"kind": "features"}, None)
