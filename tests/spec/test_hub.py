"""The `datasets` library, offline, on local folders."""

import json

import pytest

from onceval.core.errors import Mistake, Mistakes
from onceval.spec.datasets import DatasetOptions, read_samples

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    library = pytest.importorskip("datasets")
    monkeypatch.setattr(library.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(library.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    return library


@pytest.fixture
def read(tmp_path):
    def read(**options):
        mistakes = Mistakes()
        found = list(read_samples(DatasetOptions(**options), tmp_path, mistakes, "eval.yaml:2"))
        mistakes.check()
        return found

    return read


def test_configs_and_splits(read, tmp_path):
    (folder := tmp_path / "sums").mkdir()
    configs = []
    for config in "easy", "hard":
        files = [{"split": split, "path": f"{config}-{split}.jsonl"} for split in ("train", "test")]
        configs.append({"config_name": config, "data_files": files})
        for file in files:
            (folder / file["path"]).write_text(json.dumps({"q": f"{config} {file['split']}"}))
    (folder / "README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")

    found = read(hub="sums", config="hard", split="test", input="q")
    assert found == [("sums:1", {"q": "hard test", "input": "hard test"})]
    with pytest.raises(Mistake, match=r"easy.*hard"):
        read(hub="sums")
    with pytest.raises(Mistake, match=r"train, test\. Choose one with `split`"):
        read(hub="sums", config="easy")
    with pytest.raises(Mistake, match="Did you mean 'test'"):
        read(hub="sums", config="easy", split="tests")
    with pytest.raises(Mistake, match="Remove `revision`"):
        read(hub="sums", revision="main")


@pytest.mark.parametrize("saved", ["parquet", "arrow"])
def test_labels_stay_numbers_and_images_become_urls(read, tmp_path, datasets, saved):
    import pyarrow

    (tmp_path / "b.gif").write_bytes(b"GIF89a")
    images = [{"bytes": b"\x89PNG", "path": None}, {"bytes": None, "path": str(tmp_path / "b.gif")}]
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["cat", "dog"]))
    dataset = datasets.Dataset(pyarrow.table({"image": images, "label": [1, 0]}, features.arrow_schema))
    if saved == "parquet":
        dataset.to_parquet(tmp_path / "pets/test.parquet")
    else:
        dataset.save_to_disk(tmp_path / "pets")
    assert [sample for _, sample in read(hub="pets", expected="label")] == [
        {"image": "data:image/png;base64,iVBORw==", "label": 1, "expected": 1},
        {"image": "data:image/gif;base64,R0lGODlh", "label": 0, "expected": 0},
    ]


def test_a_remote_dataset_is_pinned(read, datasets, monkeypatch):
    calls = []

    def load_dataset(name, config, revision, cache_dir):
        calls.append((name, config, revision, cache_dir.endswith(revision)))
        return {"test": datasets.Dataset.from_list([{"input": "a"}])}

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    for revision in None, "main":
        with pytest.raises(Mistake, match=r"git ls-remote \S+/datasets/owner/name main"):
            read(hub="owner/name", revision=revision)
    assert read(hub="owner/name", config="c", revision="a" * 40) == [("owner/name:1", {"input": "a"})]
    assert calls == [("owner/name", "c", "a" * 40, True)]
