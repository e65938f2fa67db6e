"""Which names of folders and files stand for a split."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
MASK_WORDS = (
    r"masks?|labels?|ann|annots?|annotations?|gt|gtfine|truth|semantic|seg|segmentation(?:class)?"
)
# Words that may stand beside a split's, as in training_set, obj_train_data or valannot.
_FILLERS = rf"sets?|data|dataset|splits?|images?|imgs?|instances|coco|obj|xmls?|{MASK_WORDS}"
_GLUED = re.compile(rf"({'|'.join(_SPLIT_WORDS)})(?:{_FILLERS})?")


def words_of(name: str) -> list[str]:
    """Without its digits, and with camelCase taken apart."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


@lru_cache(maxsize=4096)
def _parsed(name: str) -> tuple[str, tuple[str, ...]]:
    """The split of the name's last such word, and its other words but for the fillers."""
    split, others = "", []
    for word in reversed(words_of(name)):
        if not split and (match := _GLUED.fullmatch(word)):
            split = _SPLIT_WORDS[match[1]]
        elif not re.fullmatch(_FILLERS, word):
            others.append(word)
    return split, tuple(others)


def split_named(name: str) -> str:
    """The split that a name such as train2017 stands for by itself. test_tubes stands for none."""
    split, others = _parsed(name)
    return "" if others else split


def split_mentioned(name: str) -> str:
    """The split that any word of a name stands for."""
    return _parsed(name)[0]


def splits_among(siblings: Iterable[str]) -> dict[str, str]:
    """The split of each name, or "". cats_train has one if cats_test lies beside it."""
    parsed = {name: _parsed(name) for name in siblings}
    by_others = defaultdict(set)
    for split, others in parsed.values():
        by_others[others].add(split)
    return {
        name: split if not others or len(by_others[others] - {""}) > 1 else ""
        for name, (split, others) in parsed.items()
    }


def splits_by_folder(paths: Sequence[str]) -> list[str]:
    """Each file's split, or "". The first level decides that names a split or that branches."""
    folders = [path.split("/")[:-1] for path in paths]
    for level in range(max(map(len, folders), default=0)):
        names = ["".join(parts[level : level + 1]) for parts in folders]
        splits = splits_among(set(names))
        # A folder around everything may be called mask_test.
        if len(splits) == 1 and names[0].lower() not in _SPLIT_WORDS:
            inner = splits_among({"".join(parts[level + 1 : level + 2]) for parts in folders})
            if splits[names[0]] != "train" and {"train"} < {*inner.values()} - {""}:
                continue
        if len(splits) > 1 or any(splits.values()):
            # Beside bus/ and car/, train/ is a subject.
            is_subject = {*splits.values()} == {"", "train"}
            return ["" if is_subject else splits[name] for name in names]
    return [""] * len(paths)
