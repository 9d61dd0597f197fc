"""A user's shift gets all that a built-in one gets, whatever it and its members are called."""

import inspect
import subprocess
import sys
from dataclasses import dataclass, fields, replace
from typing import ClassVar, Protocol

import numpy as np
import pandas as pd
import pytest

import fedskew as fs

from support.battery import DeadPixels

X, Y = np.ones((60, 4, 4)), np.arange(60) % 3


def split(*shifts, clients=3, **options):
    return fs.partition(Y, clients=clients, shifts=shifts, **options)


def changed_clients(part):
    x, _, client = part.bind(X, Y).arrays()
    return sorted(set(client[(x != X).any(axis=(1, 2))].tolist()))


class Halves(fs.Shift):
    def change_x(self, x, batch):
        return x / 2


def test_it_has_its_own_sentence_with_scope_and_drift():
    text = split(fs.Drift(DeadPixels(0.4, clients=[2], on="train"), 5), test=0.2).describe()
    wanted = (
        "From round 5 on, up to 40% of the pixels went dark, only for the client 2, and for the train rows."
    )
    assert wanted in text


def test_without_a_sentence_it_is_described_by_its_repr():
    assert (
        "The rows were changed by Halves(on='test'), only for"
        in split(Halves(on="test"), test=0.2).describe()
    )


def test_its_traits_say_where_a_drift_starts_and_that_it_is_for_images():
    assert split(fs.Drift(DeadPixels(0.4), 5)).truth["drift"]["start"].tolist() == [-1, 5, 5]
    table = pd.DataFrame({"image": list(X), "age": np.arange(60.0) + 1, "y": Y})
    part = fs.partition(table, clients=2, label="y", x=["image", "age"], shifts=[DeadPixels([1.0])])
    x = part.bind(table).arrays()[0]
    assert not np.stack(x.image).any()
    assert x.age.equals(table.age)


@dataclass(frozen=True)
class Negate(fs.Shift):
    columns: tuple | None = None

    def traits(self):
        return fs.ShiftTraits(by_column=True)

    def change_x(self, x, batch):
        return -x if self.columns is None else np.where(np.isin(batch.columns, self.columns), -x, x)


def test_its_columns_are_found_and_checked():
    table = pd.DataFrame(
        {"Age": 1.5, "dose": 2.5, "u": list(np.ones((60, 2))), "v": list(np.ones((60, 2))), "y": Y}
    )
    options = {"clients": 2, "label": "y", "x": ["Age", "dose", "u", "v"]}
    first = fs.partition(table, shifts=[Negate(["age", "v"])], **options).bind(table)[0][0].iloc[0]
    assert [np.sum(cell) for cell in first] == [-1.5, 2.5, 2, -2]
    assert split(Negate([1])).bind(np.ones((60, 3)), Y)[0][0][0].tolist() == [1, -1, 1]
    with pytest.raises(fs.FedSkewError, match="Negate names 'weight'"):
        fs.partition(table, shifts=[Negate(["weight"])], **options)


@pytest.mark.parametrize(("deterministic", "calls"), [(True, [30, 30]), (False, [15] * 4)])
def test_clients_that_drew_the_same_share_a_call_if_the_traits_allow(deterministic, calls):
    lengths = []

    class Add(fs.Shift):
        def traits(self):
            return fs.ShiftTraits(deterministic=deterministic)

        def draw(self, setting):
            return {"amount": setting.levels([1, 2])}

        def change_x(self, x, batch):
            lengths.append(len(x))
            return x + batch.params["amount"]

    x, _, client = split(Add(), clients=4).bind(X, Y).arrays()
    assert np.array_equal(x[:, 0, 0], 2 + client % 2)
    assert lengths == calls


def test_a_subclass_that_changes_the_behaviour_is_not_taken_for_its_base():
    class Stamp(fs.Rotate):
        def change_x(self, x, batch):
            return super().change_x(x, batch) + batch.client + 1

    class Turn(fs.Rotate):
        pass

    part = split(Stamp([0]))
    x, _, client = part.bind(X, Y).arrays()
    assert np.array_equal(x[:, 0, 0], 2 + client)
    assert "changed by Stamp(" in part.describe()
    assert "turned anticlockwise (degrees: 90)" in split(Turn([90])).describe()


def test_a_built_in_shift_keeps_to_its_columns_inside_a_users():
    class Twice(fs.Shift):
        def draw(self, setting):
            return fs.Noise([1]).draw(setting)

        def change_x(self, x, batch):
            return 2 * fs.Noise([1], columns=[1]).change_x(x, batch)

    x = split(Twice()).bind(np.zeros((60, 3)), Y).arrays()[0]
    assert x.any(axis=0).tolist() == [False, True, False]


def named(name):
    def draw(self, setting):
        return {"share": np.ones(setting.clients), "group": np.arange(setting.clients)}

    def change_x(self, x, batch):
        return x + batch.params["group"]

    return type(name, (fs.Shift,), {"draw": draw, "change_x": change_x})()


@pytest.mark.parametrize("name", ["Drift", "Drift2", "Noise", "Rotate", "Nested", "Synthetic"])
def test_the_name_of_a_class_means_nothing(name, shell):
    part, usual = split(named(name)), split(named("Usual"))
    part.save("split.npz")
    part = fs.load("split.npz")
    assert changed_clients(part) == [1, 2]
    assert part.describe() == usual.describe().replace("Usual", name)
    assert np.array_equal(part.like(Y).owner, usual.like(Y).owner)
    assert "has reached" not in shell("show", "split.npz").stdout
    with pytest.raises(fs.FedSkewError, match="no group of clients"):
        part.select(["1"])


def test_a_shift_named_like_the_scheme_or_the_data_loses_no_truth():
    scheme = fs.Nested(np.repeat(["a", "b"], 30), fs.IID(), 2)
    part = fs.partition(Y, scheme, shifts=[named("Nested")])
    assert changed_clients(part) == [1, 2, 3]
    assert part.truth["nested-2"]["group"].tolist() == ["a", "a", "b", "b"]
    assert len(part.select(["b"])) == 2
    fed, plain = fs.synthetic(1, 1, 3, shifts=[named("Synthetic")]), fs.synthetic(1, 1, 3)
    assert np.allclose(fed[2][0], plain[2][0] + 2)
    assert np.array_equal(
        fed.partition.truth["synthetic-2"]["bias"], plain.partition.truth["synthetic"]["bias"]
    )


def test_a_split_is_described_where_the_class_is_not_imported(tmp_path):
    shifts = [fs.Drift(DeadPixels(0.4, clients=[1]), 2), fs.LabelNoise(0.5)]
    split(*shifts).save(tmp_path / "split.npz")
    code = "import sys, fedskew as fs; print(fs.load(sys.argv[1]).describe())"
    command = [sys.executable, "-c", code, tmp_path / "split.npz"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "From round 2 on, the rows were changed by DeadPixels(rate=0.4, labels=None, clients=[1])." in text
    assert "Labels were replaced" in text


def test_fields_called_clients_and_on_keep_their_meaning_and_their_places(tmp_path):
    @dataclass(frozen=True)
    class Dim(fs.Shift):
        by: int
        clients: int = 2
        on: bool = True

        def change_x(self, x, batch):
            return x / self.by if self.on and batch.client < self.clients else x

    split(Dim(2, 3), clients=4).save(tmp_path / "split.npz")
    assert changed_clients(fs.load(tmp_path / "split.npz")) == [0, 1, 2]
    assert [field.name for field in fields(Dim)] == ["labels", "by", "clients", "on"]
    assert replace(Dim(2), clients=1) == Dim(2, 1)


@pytest.mark.parametrize("slots", [False, True])
@pytest.mark.parametrize("name", ["clients", "on", "describe", "traits"])
def test_a_field_without_a_default_stays_required_in_its_place(name, slots):
    def subclass(base, **annotations):
        return dataclass(frozen=True, slots=slots)(type("Mine", (base,), {"__annotations__": annotations}))

    mine = subclass(subclass(subclass(Halves, first=int), **{name: int}), last=int)
    assert list(inspect.signature(mine).parameters)[:3] == ["first", name, "last"]
    assert inspect.signature(mine).parameters[name].default is inspect.Parameter.empty
    assert getattr(mine(1, 2, 3), name) == 2
    assert changed_clients(split(mine(1, 2, 3))) == [0, 1, 2]
    assert "changed by Mine(" in split(mine(1, 2, 3)).describe()


@pytest.mark.parametrize("place", ["class", "earlier base", "later base"])
@pytest.mark.parametrize("name", ["clients", "on", "describe", "traits"])
def test_a_method_of_such_a_name_stays_the_users(name, place):
    members = {name: lambda self: "mine"}
    mixin = type("Mixin", (), members)
    bases = {"class": (Halves,), "earlier base": (mixin, Halves), "later base": (Halves, mixin)}[place]
    shift = dataclass(frozen=True, repr=False, eq=False)(
        type("Mine", bases, members if place == "class" else {})
    )()
    assert getattr(shift, name)() == "mine"
    assert changed_clients(split(shift)) == [0, 1, 2]
    assert "changed by Mine()." in split(shift).describe()
    assert split(shift).recipe == fs.Recipe.from_json(split(shift).recipe.to_json())


def test_a_class_with_slots_keeps_to_its_scope():
    @dataclass(frozen=True, slots=True)
    class Slim(Halves):
        pass

    assert changed_clients(split(Slim(clients=[1]))) == [1]


def test_a_class_variable_is_no_argument():
    @dataclass(frozen=True)
    class Typed(Halves):
        traits: ClassVar[tuple] = ("dim",)

    assert fs.Recipe.from_json(split(Typed()).recipe.to_json()).shifts == (Typed(),)


def test_traits_that_are_no_method_are_refused():
    class Flat(Halves):
        traits = fs.ShiftTraits(images=True)

    with pytest.raises(fs.FedSkewError, match="traits must be a method"):
        split(Flat())


def test_it_may_follow_a_protocol():
    class Named(Protocol):
        def name(self): ...

    @dataclass(frozen=True)
    class Both(Halves, Named):
        on: bool = True

    assert changed_clients(split(Both(False))) == [0, 1, 2]
