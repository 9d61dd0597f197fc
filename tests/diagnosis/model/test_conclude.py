"""What is said to be odd about the labels."""

import pytest

import fedskew as fs


@pytest.mark.parametrize(
    ("label", "spoil", "words"),
    [
        ("weight", lambda v: v / 1000, "another unit at client 5: its values are about 1/1,000"),
        ("pain", lambda v: v.str.title(), "Only client 5 has the labels High, Low and Mid"),
        ("pain", lambda v: v.replace("high", "mid"), "At client 5, no row has the label high"),
    ],
)
def test_a_label_that_one_client_records_in_its_own_way_is_to_be_checked_first(wards, label, spoil, words):
    wards.loc[wards.ward == 5, label] = spoil(wards.loc[wards.ward == 5, label])
    result = fs.diagnose(wards, label, "ward")
    assert any(words in finding for finding in result.findings)
    assert "First check how the label" in str(result)
