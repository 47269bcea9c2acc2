"""The words by which folders, tables and columns name the parts of a dataset."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache

from tf_lifelong.data.readers.source import TEST, TRAIN

VALIDATION, PREDICTION, UNLABELLED_ROLE = "validation", "prediction", "unlabelled"
HIDDEN_TEST = "test without labels"
NO_CLASS = ""

Listing = list[tuple[str, str]]
"""The path and the class name of each image."""

_ROLE_OF_WORD = {
    word: role
    for role, spellings in {
        TRAIN: "train training trainval trn",
        TEST: "test testing tests tst eval evaluation holdout",
        VALIDATION: "val valid validation validate validating dev",
        PREDICTION: "pred predict prediction predictions inference",
        UNLABELLED_ROLE: "unlabelled unlabeled",
    }.items()
    for word in spellings.split()
}
IMAGE_WORDS = frozenset(("image", "images", "img", "imgs", "jpegimages"))
# These say that a folder holds a dataset, and nothing about what the images show.
FILLER_WORDS = IMAGE_WORDS | {
    *("set", "sets", "data", "dataset", "split", "files", "photos", "pictures", "pics"),
    *("jpg", "jpeg", "png", "raw", "all"),
}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")
_JOINED = re.compile(rf"({'|'.join(_ROLE_OF_WORD)})({'|'.join(sorted(FILLER_WORDS))})")


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """Return the lower-case words of `seg_train`, `TrainImages` or `trainset2`, without digits."""
    found: list[str] = []
    for word in map(str.lower, _WORD.findall(name)):
        joined = _JOINED.fullmatch(word)
        found += joined.groups() if joined else [word]
    return tuple(found)


def split_name(name: str) -> tuple[str | None, tuple[str, ...]]:
    """Return the part that a name mentions, and its other words that carry a meaning."""
    roles = [_ROLE_OF_WORD[word] for word in words(name) if word in _ROLE_OF_WORD]
    rest = tuple(w for w in words(name) if w not in _ROLE_OF_WORD and w not in FILLER_WORDS)
    return roles[0] if roles else None, rest


@lru_cache(maxsize=4096)
def plain_role(name: str) -> str | None:
    """Return the part that a name stands for: `train_images` does, and `bullet_train` does not."""
    role, rest = split_name(name)
    return None if rest else role


def is_filler(name: str) -> bool:
    """Return whether a name, such as `images` or `data`, cannot be that of a class."""
    return bool(words(name)) and FILLER_WORDS.issuperset(words(name))


def arrange_parts(groups: Mapping[tuple[str, str], Listing]) -> tuple[dict[str, Listing], str]:
    """Return a source's parts from listings by (role, title), and a sentence on their use.

    The first test or validation group with labels tests. Published test parts often have none.
    """
    parts: dict[str, Listing] = {}
    uses = {}
    for role in (TRAIN, UNLABELLED_ROLE):
        for title, listing in _with_role(groups, [role]):
            parts.setdefault(TRAIN, []).extend(listing)
            uses[title] = "is learned" if role == TRAIN else "is learned without labels"
    trained = {name for _, name in parts.get(TRAIN, ())} - {NO_CLASS}
    candidates = _with_role(groups, [TEST]) + _with_role(groups, [VALIDATION])
    labelled = [group for group in candidates if any(name for _, name in group[1])]
    # A lone folder such as test/unknown/ only gives a loader the level that it expects.
    known = [group for group in labelled if any(name in trained for _, name in group[1])]
    for title, listing in (known or labelled or ([] if trained else candidates))[:1]:
        parts[TEST], uses[title] = listing, "tests"
    for (_, title), listing in groups.items():
        if title not in uses:
            parts[f"other: {title}"], uses[title] = listing, "is used neither to learn nor to test"
    return parts, "; ".join(f"{title} {use}" for title, use in uses.items())


def _with_role(
    groups: Mapping[tuple[str, str], Listing], roles: Collection[str]
) -> list[tuple[str, Listing]]:
    return [(title, listing) for (role, title), listing in groups.items() if role in roles]
