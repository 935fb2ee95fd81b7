"""Recommenders, with the options of `rowmill recommend`. See docs/recommending.md."""

import json
import operator
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from rowmill import _core, _launch, _training
from rowmill._arrow import is_pandas
from rowmill._ids import Ids, as_array, as_ids, as_texts
from rowmill._inputs import Data, as_paths, with_index
from rowmill._options import checked, takes
from rowmill._trained import Folder, Trained

__all__ = ["Recommender", "train"]

_COMMAND = _training.Command(_core.train_recommender, _core.recommender_keywords())
_EVALUATING = _core.recommender_evaluation_keywords()


class Recommender(Trained):
    """A trained recommender. `train` and `rowmill.load` return one."""

    @cached_property
    def _predictor(self) -> _core.Recommender:
        return self._saved.use(_core.Recommender.open)

    @cached_property
    def users(self) -> NDArray[Any]:
        """The ids of all the users that it knows."""
        return as_ids(self._predictor.ids(True))

    @cached_property
    def items(self) -> NDArray[Any]:
        """The ids of all the items that it may recommend."""
        return as_ids(self._predictor.ids(False))

    def recommend(
        self,
        users: Ids = None,
        top: int = 10,
        *,
        histories: Sequence[Ids] | None = None,
        features: Sequence[Mapping[str, Any]] | None = None,
        repeats: bool = False,
    ) -> dict[str, NDArray[Any]]:
        """Returns the columns `user`, `item` and `score`, with each user's best items first.

        users: By default all of them. An unknown one gets the popular items.
        histories, features: For each user, items that they have had since, oldest first, and a row
            as in the users' table. Without `users` they are of strangers, numbered from 0.
        repeats: Whether a list may have what its user has had.
        """
        if operator.index(top) < 1:
            raise _core.InputError(f"top is {top}, but must be at least 1")
        if users is None and histories is None and features is None:
            users = self.users
        if histories is not None and any(np.isscalar(history) for history in histories):
            raise _core.InputError("histories must have a list of items for each user")
        if is_pandas(features):
            features = cast(Any, features).to_dict("records")
        ids = None if users is None else as_texts(users)
        sizes = {len(part) for part in (ids, histories, features) if part is not None}
        if len(sizes) > 1:
            raise _core.InputError("users, histories and features must be of one length")
        count = sizes.pop()
        askers = [
            (
                None if ids is None else ids[i],
                [] if histories is None else as_texts(histories[i]),
                [] if features is None else _cells(features[i]),
            )
            for i in range(count)
        ]
        lengths, items, scores = self._predictor.recommend(askers, top, repeats)
        names = np.arange(count) if users is None else as_array(users).reshape(-1)
        return {"user": np.repeat(names, lengths), "item": self.items[items], "score": scores}

    @takes(_EVALUATING)
    def evaluate(self, data: Data, **options: Any) -> dict[str, Any]:
        """Returns what `rowmill recommend evaluate --json` prints for these later events."""
        with as_paths({"data": with_index(data)}) as paths:
            return json.loads(self._predictor.evaluate(checked(options | paths, _EVALUATING)))


def _cells(row: Mapping[str, Any]) -> list[tuple[str, str]]:
    def values(cell: Any) -> Iterable[Any]:
        return cell if isinstance(cell, Iterable) and not isinstance(cell, str) else [cell]

    return [
        (name, str(value).lower() if isinstance(value, bool | np.bool_) else str(value))
        for name, cell in row.items()
        for value in values(cell)
        if isinstance(value, str) or str(value) not in ("None", "nan", "<NA>")
    ]


@takes(_COMMAND.keywords)
def train(
    data: Data,
    *,
    users: Data = None,
    items: Data = None,
    out: Folder | None = None,
    valid: Data = None,
    test: Data = None,
    **options: Any,
) -> Recommender:
    """Trains two towers on a log of users and items, as `rowmill.train` trains a click model."""
    checked(options, _COMMAND.keywords)
    tables = {"data": data, "users": users, "items": items, "valid": valid, "test": test}
    inputs = {name: with_index(table) for name, table in tables.items()}
    return Recommender._train(_COMMAND, inputs, out, _launch.launch_flags() | options)
