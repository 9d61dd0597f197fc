"""PyTorch, Hugging Face and Flower, against the real libraries."""

import pickle
import subprocess
import sys

import datasets
import numpy as np
import pytest
import torch
from flwr_datasets import FederatedDataset
from flwr_datasets.partitioner import Partitioner as FlowerPartitioner
from flwr_datasets.visualization import plot_label_distributions
from PIL import Image
from torch.utils.data import DataLoader, Subset, TensorDataset

import fedskew as fs
from fedskew.integrations import huggingface
from fedskew.integrations.flower import Partitioner
from fedskew.integrations.torch import client_datasets

from support.paths import ROOT

SHIFTS = [
    fs.Rotate([20, 90]),
    fs.Noise([5]),
    fs.Color(labels=[1]),
    fs.SwapLabels([(3, 8)], 1),
    fs.LabelNoise(0.3),
]
NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
EXAMPLES = ROOT / "examples"


@pytest.fixture(scope="module")
def few(digits):
    return digits[0][:300].copy(), digits[1][:300].copy()


@pytest.mark.parametrize("context", [None, "spawn"])
def test_a_data_loader_gives_the_federations_values(few, context):
    x, y = torch.tensor(few[0][:, None] / 255, dtype=torch.float32), torch.tensor(few[1])
    dataset = Subset(TensorDataset(x, y), range(299, 49, -1))
    part = fs.partition(dataset, fs.Dirichlet(1), clients=3, shifts=SHIFTS, test=0.2)
    client = client_datasets(dataset, part.train)[2]
    loader = DataLoader(
        client, batch_size=7, num_workers=2 if context else 0, multiprocessing_context=context
    )
    got_x, got_y = map(torch.cat, zip(*loader, strict=True))
    want_x, want_y = part.bind(dataset).train[2]
    assert (got_x.dtype, got_y.dtype) == (x.dtype, y.dtype)
    assert np.array_equal(got_x, want_x)
    assert got_y.tolist() == want_y.tolist() == client.targets.tolist()
    assert np.array_equal(x[:, 0], (few[0] / 255).astype(np.float32))


def test_pil_items_and_plain_arrays(few):
    class Pictures:
        targets = few[1].tolist()

        def __len__(self):
            return 300

        def __getitem__(self, row):
            return Image.fromarray(few[0][row]), self.targets[row], "more"

    part = fs.partition(Pictures(), clients=2, shifts=SHIFTS)
    x, y = part.bind(*few)[1]
    image, label, more = client_datasets(Pictures(), part)[1][-1]
    assert (isinstance(image, Image.Image), type(label), label, more) == (True, int, y[-1], "more")
    assert np.array_equal(image, x[-1])
    assert np.array_equal(torch.stack([item[0] for item in client_datasets(few, part)[1]]), x)
    with pytest.raises(fs.FedSkewError, match="fingerprint"):
        client_datasets((few[0], few[1][::-1]), part)


def hub(few, feature):
    images = list(map(Image.fromarray, few[0])) if isinstance(feature, datasets.Image) else few[0].tolist()
    features = datasets.Features(
        {"id": datasets.Value("int64"), "image": feature, "label": datasets.ClassLabel(names=NAMES)}
    )
    return datasets.Dataset.from_dict({"id": range(300), "image": images, "label": few[1]}, features)


FEATURES = [
    datasets.Image(),
    datasets.Array2D((8, 8), "uint8"),
    datasets.List(datasets.List(datasets.Value("uint8"))),
]


def test_splitting_a_shuffled_and_filtered_dataset_decodes_no_image(few, monkeypatch):
    dataset = hub(few, datasets.Image()).shuffle(seed=1).filter(lambda n: n % 3 > 0, input_columns="id")
    ids = np.array(dataset["id"])
    monkeypatch.setattr(
        datasets.Image, "decode_example", lambda *_, **__: pytest.fail("an image was decoded")
    )
    part = fs.partition(dataset, fs.Shards(2), clients=4, label="label")
    assert part == fs.partition(few[1][ids], fs.Shards(2), clients=4)
    assert list(part.class_names) == NAMES
    client = huggingface.client_datasets(dataset, part)[3]
    assert isinstance(client, datasets.Dataset)
    assert (client.features, list(client["id"])) == (dataset.features, ids[part[3]].tolist())


@pytest.mark.parametrize("feature", FEATURES, ids=["Image", "Array2D", "List"])
def test_hugging_face_clients_have_the_federations_values(few, feature):
    dataset = hub(few, feature).shuffle(seed=1)
    order = np.array(dataset["id"])
    part = fs.partition(dataset, clients=3, label="label", shifts=[*SHIFTS, fs.SwapLabels([("one", "two")])])
    x, y = part.bind(few[0][order], few[1][order])[1]
    client = huggingface.client_datasets(dataset.with_format("numpy"), part)[1]
    assert client.features == dataset.features
    assert np.array_equal(client[:]["image"], x)
    assert np.array_equal(client[:]["label"], y)
    assert np.array_equal(client[:]["id"], order[part[1]])
    assert np.array_equal(part.bind(dataset)[1][0], x)


def test_a_hugging_face_table_is_shifted_column_by_column(table):
    dataset = datasets.Dataset.from_pandas(table)
    part = fs.partition(dataset, clients=2, label="y", x=["age"], shifts=[fs.Noise(9), fs.PermuteLabels()])
    client, (x, y) = huggingface.client_datasets(dataset, part)[1].to_pandas(), part.bind(table)[1]
    assert (client.age.tolist(), client.y.tolist()) == (x.age.tolist(), y.tolist())
    assert np.array_equal(client.dose, table.dose[part[1]], equal_nan=True)


@pytest.fixture
def federated(few, tmp_path):
    hub(few, datasets.Image()).to_parquet(tmp_path / "data" / "train.parquet")

    def make(partitioner, **options):
        return FederatedDataset(
            dataset=str(tmp_path / "data"),
            partitioners={"train": partitioner},
            cache_dir=tmp_path / "cache",
            **options,
        )

    return make


def five_kinds():
    within = fs.Subclasses(fs.Clusters(2))
    return Partitioner(
        fs.Dirichlet(0.5),
        clients=4,
        label="label",
        sizes=fs.LogNormal(0.5),
        within=within,
        shifts=SHIFTS,
        test=0.2,
    )


def test_flower_gets_all_five_kinds(federated, few):
    partitioner = five_kinds()
    assert isinstance(partitioner, FlowerPartitioner)
    assert partitioner.num_partitions == 4
    fds = federated(partitioner)
    clients = [fds.load_partition(k).with_format("numpy")[:] for k in range(4)]
    held = [partitioner.load_test_partition(k)["id"] for k in range(4)]
    assert sorted(np.concatenate([client["id"] for client in clients] + held)) == list(range(300))
    ids, part = np.array(fds.load_split("train")["id"]), partitioner.partition
    x, y = part.bind(few[0][ids], few[1][ids]).train[2]
    places = np.argsort(ids)[clients[2]["id"]]
    assert not (np.diff(places) > 0).all()
    assert np.array_equal(clients[2]["image"][np.argsort(places)], x)
    assert np.array_equal(clients[2]["label"][np.argsort(places)], y)
    frame = plot_label_distributions(partitioner, "label", verbose_labels=True)[2]
    assert (frame.columns.tolist(), frame.sum(axis=1).tolist()) == (NAMES, part.train.sizes.tolist())
    with pytest.raises(fs.FedSkewError, match="0 to 3"):
        fds.load_partition(4)


def test_flower_gives_the_same_answer_in_another_process(federated):
    fds = federated(five_kinds())
    code = "import pickle, sys; fds = pickle.load(sys.stdin.buffer); "
    code += "print(fds.load_partition(1).with_format('arrow')[:].to_pylist())"
    other = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps(fds), capture_output=True, check=True
    )
    assert other.stdout.decode().strip() == str(fds.load_partition(1).with_format("arrow")[:].to_pylist())


def test_a_saved_split_is_not_applied_to_shuffled_rows(federated, few, tmp_path):
    part = fs.partition(few[1], fs.Shards(2), clients=5)
    part.save(tmp_path / "split.npz")
    with pytest.raises(fs.FedSkewError, match="shuffle=False"):
        federated(Partitioner.from_saved(tmp_path / "split.npz", label="label")).load_partition(0)
    fds = federated(Partitioner.from_saved(tmp_path / "split.npz", label="label"), shuffle=False)
    assert sorted(fds.load_partition(4)["id"]) == part[4].tolist()


def test_a_misspelt_argument_fails_at_once():
    with pytest.raises(TypeError, match="num_partitions"):
        Partitioner(num_partitions=3)


@pytest.mark.parametrize(
    ("module", "library"),
    [("torch", "torch"), ("huggingface", "datasets"), ("flower", "flwr_datasets")],
)
def test_a_missing_library_gives_the_install_command(module, library):
    code = f"import sys; sys.modules['{library}'] = None; import fedskew.integrations.{module}"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f"pip install {library.replace('_', '-')}" in run.stderr.splitlines()[-1]


def test_the_fedavg_example_learns_and_skew_slows_it(shared, tmp_path):
    command = [
        sys.executable,
        EXAMPLES / "fedavg.py",
        shared / "mnist",
        "--rounds",
        "3",
        "--plot",
        tmp_path / "curves.png",
    ]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    accuracy = {line.split(":")[0]: float(line.split()[3]) for line in lines}
    assert len(accuracy) == 6
    assert accuracy["iid"] > 0.75 > accuracy["shards"]
    assert (tmp_path / "curves.png").exists()


def test_a_split_saved_from_flower_says_how_to_get_its_rows_back(federated, few, tmp_path):
    partitioner = Partitioner(fs.Shards(2), clients=4, label="label", test=0.2)
    fds = federated(partitioner)
    with pytest.raises(fs.FedSkewError, match=r"call fds.load_partition\(0\)"):
        partitioner.load_test_partition(0)
    ids = list(fds.load_partition(1)["id"])
    partitioner.partition.save(tmp_path / "split.npz")
    assert list(federated(Partitioner.from_saved(tmp_path / "split.npz")).load_partition(1)["id"]) == ids
    with pytest.raises(fs.FedSkewError, match="its usual shuffle and seed") as caught:
        federated(Partitioner.from_saved(tmp_path / "split.npz"), shuffle=False).load_partition(1)
    assert "shuffle=False" not in str(caught.value)
    with pytest.raises(fs.FedSkewError, match="load_split"):
        fs.load(tmp_path / "split.npz", few[1])
    assert fs.load(tmp_path / "split.npz", fds.load_split("train")) == partitioner.partition
