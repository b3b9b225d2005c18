"""Find the gene's own name inside a column's name, such as ``TOP2A`` in ``hg38-TOP2A_unspliced``."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gpucycle.genes.species import SPECIES

_ANY_ENSEMBL = r"ENS[A-Z]*G\d{11}"
_ID = "|".join([_ANY_ENSEMBL, *(species.ids for species in SPECIES if not species.ids.startswith("ENS"))])
STABLE_ID = re.compile(_ID)
_AROUND_ID = re.compile(rf"(.*?)[\W_]*({_ID})(?:\.\d+(?![A-Za-z\d]))?[\W_]*(.*)")
_LAST_FIELD = re.compile(r"(.*[^\W_]\)?)([\W_]+[^\W_]+[\W_]*)")
_FIRST_FIELD = re.compile(r"([^\W_]+[\W_]+)(.+)")
_NUMBER = re.compile(r"\d+")
_AS_HYPHENS = str.maketrans("._:()' ", "-------")

_SAMPLE = 1_000
_NEARLY_ALL, _COMMON = 0.9, 0.15
"""Shares of the names. Antisense genes such as TOP2A-AS1 are about 5% of a human list, and no tag."""


def keys(names: Sequence[str], *, keep_case: bool = False) -> list[str]:
    """Names in the form in which they are compared. R and Seurat rewrite punctuation, so all counts alike."""
    text = "\n".join(names).translate(_AS_HYPHENS)
    return (text if keep_case else text.upper()).split("\n") if names else []


def tidy(names: Sequence[str]) -> list[str]:
    """Without the spaces around a name, or line breaks in it."""
    names = list(map(str.strip, names))
    return [name.replace("\n", " ") for name in names] if "\n" in "".join(names) else names


def sample(names: Sequence[str]) -> list[str]:
    """Up to 1,000 names, spread by the golden ratio so that no period of the list's order is followed."""
    if len(names) > _SAMPLE:
        names = [names[int(k * 0.6180339887 % 1 * len(names))] for k in range(_SAMPLE)]
    return [name for name in names if name]


class Reading(NamedTuple):
    """What each of a list's names says. Each part is empty for a name that lacks it."""

    ids: list[str]
    """Stable ids without their versions; or no list, if the names hold none."""
    symbols: list[str]
    """The rest, without decoration; or no list, if the names are ids alone."""
    entrez: list[str]
    """Entrez ids, as NCBI writes a gene without a symbol: ``LOC7153``; or no list."""


def read_names(names: list[str], is_known: Callable[[str], bool]) -> Reading:
    """Part ids from symbols, and take off what many names share, wherever that uncovers known genes."""
    ids, symbols = _part_ids(names)
    while symbols:
        some = sample(symbols)
        before = sum(map(is_known, some))
        gains = [(sum(map(is_known, map(strip, some))), strip) for strip in _strippers(some, is_known)]
        after, strip = max(gains, key=lambda gain: gain[0], default=(0, str))
        if after <= 1.25 * before:
            break
        symbols = list(map(strip, symbols))
    return Reading(ids, symbols, _as_entrez(symbols))


def _as_entrez(names: list[str]) -> list[str]:
    some = sample(names)
    # R puts an X before a number, and NCBI writes GeneID:7153.
    prefix = "" if any(map(str.isdigit, some)) else _shared_prefix(some).rstrip("0123456789")
    number = re.compile(rf"{re.escape(prefix)}(\d+)(?:\.0)?")
    if sum(bool(number.fullmatch(name)) for name in some) <= len(some) / 100:
        return []
    numbers = [found[1] if (found := number.fullmatch(name)) else "" for name in names]
    # Row numbers and Excel's dates stay below this, and every species has many Entrez ids beyond it.
    if max(map(int, filter(None, numbers))) < max(100_000, 3 * len(names)):
        return []
    return [name and f"LOC{name}" for name in numbers]


def _part_ids(names: list[str]) -> tuple[list[str], list[str]]:
    some = sample(names)
    if not (seen := STABLE_ID.findall("\n".join(some))):
        return [], names
    if (ids := _ids_alone(names, some[0])) is not None:
        return ids, []
    ids, symbols, start = [""] * len(names), list(names), os.path.commonprefix(seen)[:3]  # noqa: RUF071
    for k, name in enumerate(names):
        if start in name and (found := _AROUND_ID.match(name)):
            before, ids[k], after = found.groups()
            symbols[k] = before or after.partition("|")[0]  # A Flex probe is named id|symbol|hash.
    # A tag beside an id, as in ENSG00000131747-U, is no symbol.
    counts = Counter(symbol for symbol, its_id in zip(symbols, ids, strict=True) if its_id)
    if tags := {tag for tag, count in counts.items() if tag and count >= max(20, len(names) / 100)}:
        symbols = ["" if name in tags else name for name in symbols]
    return ids, symbols if any(symbols) else []


def _ids_alone(names: list[str], example: str) -> list[str] | None:
    """The usual case, quickly: all names are ids like the example, with at most a version."""
    if not (found := STABLE_ID.match(example)):
        return None
    like = re.sub(r"\d", r"\\d", re.escape(found[0]))
    ids = re.findall(rf"\n({like}|)(?:\.\d+)?(?=\n)", "\n".join(["", *names, ""]))
    return ids if len(ids) == len(names) else None


def _shared_prefix(some: list[str]) -> str:
    """What nearly all names start with."""
    some, span = sorted(some), int(_NEARLY_ALL * len(some))
    pairs = zip(some, some[span:], strict=False)
    return max((os.path.commonprefix(pair) for pair in pairs), key=len, default="")  # noqa: RUF071


def _shape(field: str) -> str:
    return _NUMBER.sub("0", field)


def _strippers(some: list[str], is_known: Callable[[str], bool]) -> Iterator[Callable[[str], str]]:
    """Ways to take decoration off that these names suggest."""
    if any("__" in name for name in some):  # RaceID's Top2a__chr11
        yield lambda name: name.partition("__")[0]
    if any("|" in name for name in some):
        yield lambda name: name.partition("|")[0]
    if len(some) < 20:
        return
    prefix, suffix = _shared_prefix(some), _shared_prefix([name[::-1] for name in some])[::-1]
    if prefix or suffix:
        yield lambda name: name.removeprefix(prefix).removesuffix(suffix)
    for pattern, tag, rest in ((_LAST_FIELD, 2, 1), (_FIRST_FIELD, 1, 2)):
        shapes = Counter(_shape(found[tag]) for found in map(pattern.fullmatch, some) if found)
        if common := {shape for shape, count in shapes.items() if count >= _COMMON * len(some)}:
            yield _untagger(pattern, tag, rest, common, is_known)


def _untagger(
    pattern: re.Pattern[str], tag: int, rest: int, shapes: set[str], is_known: Callable[[str], bool]
) -> Callable[[str], str]:
    def untag(name: str) -> str:
        found = pattern.fullmatch(name)
        return found[rest] if found and _shape(found[tag]) in shapes and not is_known(name) else name

    return untag
