"""Naming each edge table's relation, and matching new tables to a saved run's relations."""

import itertools
import re
from collections.abc import Sequence
from pathlib import PurePath

from gnnjax.data._file import listed, option
from gnnjax.data._formats.table import split_words
from gnnjax.data._reader.draft import SAVED
from gnnjax.data._reader.edges import EdgeDraft
from gnnjax.data._reader.options import Options
from gnnjax.data._reader.split_columns import PARTS
from gnnjax.data._types import Relation

_ENDINGS = re.compile(r"(?<=.)(\.[a-z][a-z0-9]{1,7})?(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)
_HOW_TO_NAME = f"name each as NAME=FILE in {option('edges')}, or in Python with a dict"

Types = tuple[str, str]  # of an edge table's senders and receivers


def name_relations(
    drafts: Sequence[EdgeDraft], names: Sequence[str | None], types: Sequence[Types]
) -> None:
    """Gives each table its relation, and rejects tables that may be parts of a single relation.

    A relation has the user's name for it in `names`, or else is named after its file.
    """
    chosen = _choose_names(drafts, names, types)
    for draft, name, (first, second) in zip(drafts, chosen, types, strict=True):
        draft.relation = (first, name, second)

    for a, b in itertools.combinations(range(len(drafts)), 2):
        if set(types[a]) != set(types[b]):
            continue
        files = f"{drafts[a].table.name} and {drafts[b].table.name}"
        differing = _split_name(chosen[a]) ^ _split_name(chosen[b])
        if differing & PARTS.keys():
            raise ValueError(
                f"{files} seem to be splits of one relation, and reading them as two relations "
                "would leak the held-out links into training; join them into one table, with a "
                f"column named split that holds train, val or test (see {option('split_column')}), "
                f"or if they are two relations, {_HOW_TO_NAME}"
            )
        are_from_files = names[a] is None and names[b] is None and drafts[a].table.frame is None
        is_numbered = are_from_files and all(word.isdecimal() for word in differing)
        if is_numbered or (types[a], chosen[a]) == (types[b], chosen[b]):
            raise ValueError(
                f"{files} may be parts of one relation; join them into one table, or if they are "
                f"two relations, {_HOW_TO_NAME}"
            )


def match_saved_relations(
    drafts: Sequence[EdgeDraft],
    names: Sequence[str | None],
    types: Sequence[Types | None],
    options: Options,
) -> None:
    """Gives each table one of a saved run's relations, by its types and if need be by its name.

    A table whose `types` are None, since nothing names them, can be matched only by its name.
    """
    assert options.saved is not None
    saved = options.saved.relations
    chosen = _choose_names(drafts, names, types)
    unmatched = list(saved)
    for draft, name, pair in zip(drafts, chosen, types, strict=True):
        table = draft.table
        fitting = [x for x in saved if pair is None or {x[0], x[2]} == set(pair)]
        if not fitting:
            raise ValueError(
                f"{table.name} joins the node types {listed(pair or ())}, which match none of the "
                f"model's relations, {list(saved)}"
            )
        # Between one type and another, a table's own direction tells it from its reverse.
        named = [x for x in fitting if x[1].casefold() == name.casefold()]
        named = [x for x in named if (x[0], x[2]) == pair] or named
        if not named and options.predates_layouts:
            named = _match_truncated_name(table.name, [x for x in fitting if x in unmatched])
        candidates = named or fitting
        if len(candidates) > 1 or candidates[0] not in unmatched:
            raise ValueError(
                f"{table.name} may be any of the model's relations, "
                f"{listed([x[1] for x in fitting])}; give the files the names that they had in "
                f"training, or {_HOW_TO_NAME}"
            )
        (relation,) = candidates
        unmatched.remove(relation)
        draft.relation = relation
        draft.type_evidence = SAVED
        if pair is not None and pair[0] != relation[0]:
            sender, receiver = draft.endpoints
            draft.assign(receiver, "sender", SAVED)
            draft.assign(sender, "receiver", SAVED)


def _choose_names(
    drafts: Sequence[EdgeDraft], names: Sequence[str | None], types: Sequence[Types | None]
) -> list[str]:
    """Returns each edge table's relation name: the user's, or else its file's less the extension.

    Files of the same name and types keep their extensions, or else gain their folders' names.
    Frames that clash are numbered by their place in the list, after the first.
    """
    paths = [PurePath(draft.table.name) for draft in drafts]
    stems = [_ENDINGS.sub("", path.name) or "to" for path in paths]
    chosen = []
    for index, path in enumerate(paths):
        twins = [
            other
            for other in range(len(paths))
            if other != index and (stems[other], types[other]) == (stems[index], types[index])
        ]
        if names[index] is not None or not twins:
            chosen.append(names[index] or stems[index])
        elif drafts[index].table.frame is not None:
            # A frame has no name, so it is known by its place in the list.
            chosen.append(stems[index] if index < min(twins) else f"{stems[index]}_{index}")
        elif all(paths[other].name != path.name for other in twins):
            chosen.append(path.name)
        else:
            chosen.append(f"{path.parent.name}/{stems[index]}")
    return chosen


def _split_name(name: str) -> set[str]:
    """Returns the words and the numbers in a relation's name: {"part", "2"} for `part2`."""
    return {piece for word in split_words(name) for piece in re.findall(r"\d+|\D+", word)}


def _match_truncated_name(path: str, unmatched: list[Relation]) -> list[Relation]:
    """Finds a file's relation among those of a run from before layouts, as a list of one or none.

    Those runs cut a file's name at its first mark, and numbered any that then clashed. So
    `user-buys.csv` and `user-returns.csv` became "user" and "user_1", and only their order is left.
    """
    name = re.sub(r"\W.*", "", PurePath(path).name) or "to"
    return [x for x in unmatched if re.fullmatch(rf"{re.escape(name)}(_\d+)?", x[1])][:1]
