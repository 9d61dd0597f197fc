"""The parts of a data set, and what people call them."""

_WORDS = {
    "train": ("train", "training", "trainset"),
    "val": ("val", "valid", "validation", "dev", "eval"),
    "test": ("test", "testing", "testset", "t10k"),
}
# A source's `:all` joins them in this order.
PARTS = tuple(_WORDS)
_PART_OF = {word: part for part, words in _WORDS.items() for word in words}


def part_called(word: str) -> str | None:
    """The part that a word stands for."""
    return _PART_OF.get(word.strip().lower())
