"""Stages: a split cut into tasks, or into windows of time."""

import numpy as np
import pandas as pd
import pytest

import fedskew as fs


def test_stages_give_tasks_with_the_same_parts_and_values(digits):
    fed = fs.partition(digits[1], clients=4, shifts=[fs.Noise([9])], test=0.2).bind(*digits)
    tasks = fed.stages(5, fs.LabelGroups(5))
    for number, task in enumerate(tasks):
        x, y = fed.test[1]
        assert set(task.arrays()[1]) == {2 * number, 2 * number + 1}
        assert np.array_equal(task.test[1][0], x[y // 2 == number])


def test_a_task_has_the_same_classes_at_a_client_that_lacks_some():
    part = fs.partition(np.arange(600) % 6, fs.LabelGroups(2), clients=2)
    with pytest.warns(fs.FedSkewWarning, match="2 of 2 clients have a stage without rows"):
        tasks = part.stages(3, fs.LabelGroups(3))
    assert [np.flatnonzero(task.counts.sum(axis=0)).tolist() for task in tasks] == [[0, 1], [2, 3], [4, 5]]


def test_stages_give_windows_of_time_and_a_drifting_mix():
    table = pd.DataFrame({"day": np.random.default_rng(0).permutation(3000), "y": np.arange(3000) % 5})
    part = fs.partition(table, clients=3, label="y")
    early, late = part.stages(2, fs.Sorted("day"), data=table)
    assert all(table.day[early[k]].max() < table.day[late[k]].min() for k in part)
    assert all(fs.measure(stage).hellinger > 0.2 for stage in part.stages(4, fs.Dirichlet(0.2)))
    with pytest.raises(fs.FedSkewError, match="Pass the table as data="):
        part.stages(2, fs.Sorted("day"))


def test_stages_by_an_id_are_the_same_at_every_client_and_count_empty_parts():
    month = np.arange(1200) // 100
    part = fs.partition(np.arange(1200) % 5, clients=3, order=month, test=0.25)
    with pytest.warns(fs.FedSkewWarning, match="3 of 3 clients have a stage without (train|test) rows"):
        stages = part.stages(12, fs.Natural(month))
    assert all(set(month[stage.owner >= 0]) == {number} for number, stage in enumerate(stages))
    assert part.train.select([2]).stages(2)[0] == part.train.stages(2)[0].select([2])
