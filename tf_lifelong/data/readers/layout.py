"""Work out the class and the part of each image from the folders that hold it.

A folder that only describes the layout must never become a class. Such folders are read for what
they are, or refused by name.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from tf_lifelong.data.readers.chunks import BadFile
from tf_lifelong.data.readers.files import Files
from tf_lifelong.data.readers.roles import (
    IMAGE_WORDS,
    NO_CLASS,
    UNLABELLED_ROLE,
    VALIDATION,
    Listing,
    arrange_parts,
    is_filler,
    plain_role,
    split_name,
    words,
)
from tf_lifelong.data.readers.source import TEST, TRAIN
from tf_lifelong.data.readers.tree import Folder, Tree
from tf_lifelong.errors import LifelongError, some_of

# People also photograph masks and labels, so these need further evidence.
_MASK_NOUNS = {"mask", "masks", "label", "labels", "target", "targets", "seg", "segs"}
_MASK_NAMES = {
    *("annotation", "annotations", "anns", "groundtruth", "gt", "gtfine", "trimaps"),
    *("segmentation", "segmentations", "segmentationclass", "segmentationobject"),
    *("segmentationmasks", "groundtruthmasks", "labelmaps"),
}
_MASK_FILE = re.compile(r"(.+?)[_. -](?:mask|seg|segmentation|gt)(?:_\d+)?\.\w+", re.IGNORECASE)
_BOX_SUFFIXES = (".txt", ".xml", ".json")
# Names of parts that are everyday names of classes too, as in bus/ and train/.
_ALSO_CLASSES = ("train", "valid", "dev")
_DATE = re.compile(
    r".*(19|20)\d\d.*|(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)"
    r"(uary|ruary|ch|il|e|y|ust|tember|ober|ember)?",
    re.IGNORECASE,
)


class UnclearLayoutError(LifelongError):
    """Folders of photos whose classes cannot be told."""


class FolderLayout:
    """The images under a folder, by part."""

    parts: dict[str, Listing]
    description: str

    def __init__(self, tree: Tree | Path) -> None:
        tree = tree if isinstance(tree, Tree) else Tree(tree, Files())
        self.misplaced: list[BadFile] = []
        top = unwrap(tree)
        for folder in top.walk():
            _refuse_annotations(folder)
        if roles := _roles(top):
            kind, groups = "folders for the parts", self._read_parts(top, roles)
        elif any(_holds_parts(child) for child in top.children):
            kind, groups = "the parts inside each class folder", self._read_parts_of_classes(top)
        else:
            _refuse_unclear_depth(top)
            kind = "one folder for each class" if top.children else "images without labels"
            groups = {(TRAIN, ""): self._read_classes(top)}
        self.parts, uses = arrange_parts(groups)
        inner = "" if top is tree.top else f", in {Path(top.path).relative_to(tree.top.path)}/"
        self.description = kind + inner + ("" if (TRAIN, "") in groups else f": {uses}")

    def _read_parts(self, top: Folder, roles: Sequence[str]) -> dict[tuple[str, str], Listing]:
        self._note_misplaced(top)
        groups = {}
        trained: set[str] = set()
        pairs = sorted(zip(roles, top.children, strict=True), key=lambda pair: pair[0] != TRAIN)
        for role, part in pairs:
            inner = _unwrap_part(part, trained)
            if role == UNLABELLED_ROLE:
                listing = _listed(inner, NO_CLASS)
            else:
                _refuse_nested_parts(inner)
                listing = self._read_classes(inner)
            if role == TRAIN:
                trained |= {name for _, name in listing}
            groups[role, f"{part.name}/"] = listing
        return groups

    def _read_parts_of_classes(self, top: Folder) -> dict[tuple[str, str], Listing]:
        self._note_misplaced(top)
        groups: dict[tuple[str, str], Listing] = {}
        for child in top.children:
            parts = [_unwrap_part(part, ()) for part in child.children]
            roles = [plain_role(part.name) for part in child.children]
            is_plain = not (child.images or None in roles or any(part.children for part in parts))
            if not is_plain or len(top.children) == 1:
                holder = next(filter(_holds_parts, top.children))
                raise UnclearLayoutError(
                    f"{holder.path} holds the parts of a dataset, and it is unclear what the "
                    "folders around them are. Give that folder as the source, or arrange the "
                    "images as train/<class>/ and test/<class>/."
                )
            for role, part in zip(filter(None, roles), parts, strict=True):
                name = NO_CLASS if role == UNLABELLED_ROLE else child.name
                groups.setdefault((role, f"<class>/{role}/"), []).extend(_listed(part, name))
        return groups

    def _read_classes(self, folder: Folder) -> Listing:
        if not folder.children:
            return _listed(folder, NO_CLASS)
        self._note_misplaced(folder)
        listing: Listing = []
        for child in folder.children:
            if plain_role(child.name) == UNLABELLED_ROLE:
                listing += _listed(child, NO_CLASS)
                continue
            if _is_images_folder(child) and not plain_role(child.name):
                others = [f"{other.name}/" for other in folder.children if other is not child]
                raise LifelongError(
                    f"{child.path} is not a class, and it is unclear what lies beside it: "
                    f"{some_of(others)}. Give it as the source, or rename it if it is a class."
                )
            for inner in child.walk():
                _refuse_masks_in_class(inner)
            listing += _listed(child, child.name)
        return listing

    def _note_misplaced(self, folder: Folder) -> None:
        cause = "The image lies outside the class folders. Move it into one, or into unlabelled/."
        self.misplaced += [BadFile(path, cause) for path in folder.images]


def unwrap(tree: Tree) -> Folder:
    """Return the folder where the dataset starts, below the levels that only wrap it."""
    folder = tree.top
    while len(folder.children) == 1 and not folder.images:
        only = folder.children[0]
        if any(map(_holds_boxes, folder.imageless)) or plain_role(only.name):
            break
        is_doubled = only.name.casefold() == folder.name.casefold()
        is_packed = tree.is_archive and folder is tree.top
        is_nest = bool(only.children) and not only.images
        if not (
            is_filler(only.name)
            or (is_doubled and (is_packed or only.children))
            or (is_packed and is_nest)
            or (_holds_parts(only) and any(part.children for part in only.children))
            or (is_nest and _is_lone_wrapper(only))
        ):
            break
        folder = only
    return folder


def _is_lone_wrapper(folder: Folder) -> bool:
    """Return whether the folder holds only a doubled or nameless level above further folders."""
    only, *others = folder.children
    is_level = is_filler(only.name) or only.name.casefold() == folder.name.casefold()
    return not others and is_level and bool(only.children)


def _unwrap_part(part: Folder, classes: Collection[str]) -> Folder:
    """Step through train/train/ or test/images/."""
    while len(part.children) == 1 and not part.images:
        only = part.children[0]
        is_level = only.name == part.name or is_filler(only.name) or plain_role(only.name)
        if not is_level or only.name in classes:
            break
        part = only
    return part


def _listed(folder: Folder, class_name: str) -> Listing:
    return [(path, class_name) for path in folder.all_images()]


def _roles(top: Folder) -> list[str]:
    """Return the part that each subfolder is, or nothing if the subfolders are not parts."""
    names = [split_name(child.name) for child in top.children]
    # seg_train and seg_test are parts because they differ in nothing else. bullet_train is not.
    roles_by_rest: dict[tuple[str, ...], set[str]] = {}
    for role, rest in names:
        roles_by_rest.setdefault(rest, set()).update([role] if role else [])
    all_hold_classes = all(role for role, _ in names) and any(c.children for c in top.children)
    is_one_train = [role for role, _ in names].count(TRAIN) == 1
    roles = [
        role
        if not rest or len(roles_by_rest[rest]) > 1 or (all_hold_classes and is_one_train)
        else None
        for role, rest in names
    ]
    found = list(zip(roles, top.children, strict=True))
    parts = [child for role, child in found if role and role != UNLABELLED_ROLE]
    others = [child.name for role, child in found if not role]
    if not parts:
        return []
    if not others:
        return list(filter(None, roles))
    if len(parts) == 1 and parts[0].name.lower() in _ALSO_CLASSES and not parts[0].children:
        return []
    raise UnclearLayoutError(
        f"It is unclear whether the subfolders are parts or classes: {some_of(others)} "
        f"beside {', '.join(part.name for part in parts)}. "
        "Move the others away, or put all the classes under train/."
    )


def _holds_parts(folder: Folder) -> bool:
    names = [split_name(child.name) for child in folder.children]
    if any(role == TRAIN and {(TEST, rest), (VALIDATION, rest)} & {*names} for role, rest in names):
        return True
    return bool(names) and all(role == TRAIN and not rest for role, rest in names)


def _refuse_nested_parts(part: Folder) -> None:
    if len(part.children) > 1 and _holds_parts(part):
        raise UnclearLayoutError(
            f"{part.path} is a part that holds further parts, which are not classes. "
            "Give that folder as the source."
        )


def _refuse_unclear_depth(top: Folder) -> None:
    """Refuse where the classes may as well be the folders one level down."""
    nests = [child for child in top.children if child.children and not child.images]
    if len(top.children) == 1 and nests:
        raise UnclearLayoutError(
            f"The only subfolder holds further folders. If those are the classes or parts, give "
            f"{nests[0].path} as the source. If it is one class, put it under train/."
        )
    counts = Counter(inner.name for nest in nests for inner in nest.children)
    shared = [name for name, count in counts.items() if count > 1 and not _DATE.fullmatch(name)]
    if len(shared) > 1 and 2 * len(nests) > len(top.children):
        raise UnclearLayoutError(
            f"It is unclear which level holds the classes: {some_of([n.name for n in nests])} "
            f"each hold {some_of(shared)}. If the inner folders are the classes, name the outer "
            "ones train and test, or give each as a source. If the outer ones are, put them "
            "under train/."
        )


def _is_images_folder(folder: Folder) -> bool:
    role_free = not split_name(folder.name)[1]
    return role_free and not IMAGE_WORDS.isdisjoint(words(folder.name))


def _subject(folder: Folder) -> str:
    """Return what a name says besides the part: `train_masks` and `Masks2` both give `masks`."""
    return "".join(split_name(folder.name)[1])


def _is_annotation_name(folder: Folder) -> bool:
    if _subject(folder) == "seg" and split_name(folder.name)[0]:
        return False  # A well-known set of scenes calls its parts seg_train and seg_test.
    return _subject(folder) in _MASK_NOUNS | _MASK_NAMES


def _holds_boxes(folder: Folder) -> bool:
    texts = (path.lower().endswith(_BOX_SUFFIXES) for path in folder.all_others())
    return _is_annotation_name(folder) and any(texts)


def _stems(folders: Sequence[Folder]) -> list[str]:
    return sorted(Path(path).stem for folder in folders for path in folder.all_images())


def _refuse_annotations(folder: Folder) -> None:
    """Refuse the exports of detection and segmentation tools."""
    has_photos = any(
        _is_images_folder(child) or (is_filler(child.name) and len(folder.children) <= 2)
        for child in folder.children
    )
    for child in filter(_is_annotation_name, folder.children):
        siblings = [other for other in folder.children if other is not child]
        pairs_up = _subject(child) != "mask" and _stems([child]) == _stems(siblings)
        is_mirror = any(inner.name == other.name for inner in child.children for other in siblings)
        is_part = split_name(child.name)[0] is not None
        if has_photos or pairs_up or is_mirror or is_part or _subject(child) in _MASK_NAMES:
            raise _masks(f"{child.path}/ holds")
    is_unlabelled = any(not child.children for child in folder.children) or all(
        plain_role(inner.name) for child in folder.children for inner in child.children
    )
    for child in folder.imageless:
        if has_photos and is_unlabelled and _holds_boxes(child):
            raise LifelongError(
                f"{child.path}/ holds boxes or outlines in text files, as a detector takes them. "
                "This model gives one class to a whole image: crop the objects into class "
                "folders, list the classes in a CSV file, or give the folder of images alone to "
                "use them without labels."
            )
    masks = [match for path in folder.images if (match := _MASK_FILE.fullmatch(path))]
    stems = {path.rpartition(".")[0] for path in folder.images} if masks else set()
    for match in masks:
        if match[1] in stems:
            raise _masks(f"{match[0]} and the files named like it are")


def _refuse_masks_in_class(folder: Folder) -> None:
    for child in filter(_is_annotation_name, folder.children):
        if folder.images or len(folder.children) > 1:
            raise _masks(f"{child.path}/ holds")


def _masks(subject: str) -> LifelongError:
    return LifelongError(
        f"{subject} masks, which would be learned as photos. Move them out of the source, or "
        "rename them if they are photos."
    )
