"""The built-in graph models, with the options of `rowmill graph`. See docs/graphs.md."""

import json
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rowmill import _core, _launch, _training
from rowmill._ids import Ids, as_ids, as_texts
from rowmill._inputs import Data, as_paths, graph_tables
from rowmill._options import checked, takes
from rowmill._trained import Folder, Trained

__all__ = ["GraphModel", "train"]

Columns = dict[str, NDArray[Any]]

_COMMAND = _training.Command(_core.train_graph, _core.graph_training_keywords())
_PREDICTING = _core.graph_scoring_keywords(False)
_EVALUATING = _core.graph_scoring_keywords(True)


class GraphModel(Trained):
    """A trained graph model. `train` and `rowmill.load` return one.

    Each method takes a graph as `train` does, which may have new nodes and edges. `ids` chooses
    some of its nodes. A result is a dict of columns.
    """

    @cached_property
    def classes(self) -> list[str]:
        """For a classifier, the label of each column of the probabilities."""
        schema = self._saved.manifest()["graph"]["schema"]
        return [] if schema.get("label_scale") else list(schema["classes"])

    @takes(_PREDICTING)
    def predict(
        self, edges: Data, nodes: Data = None, *, ids: Ids = None, **options: Any
    ) -> Columns:
        """Returns each node's `id`, its likeliest `class`, and a row of `probabilities`.

        If the labels are amounts, it returns `id` and `value`.
        """
        names, rows = self._node_rows(options | {"edges": edges, "nodes": nodes}, ids, True)
        if not self.classes:
            return {"id": names, "value": rows[:, 0]}
        likeliest = np.array(self.classes, object)[rows.argmax(1)]
        return {"id": names, "class": likeliest, "probabilities": rows}

    @takes(_PREDICTING)
    def embeddings(
        self, edges: Data, nodes: Data = None, *, ids: Ids = None, **options: Any
    ) -> Columns:
        """Returns each node's `id` and `embedding`."""
        names, rows = self._node_rows(options | {"edges": edges, "nodes": nodes}, ids, False)
        return {"id": names, "embedding": rows}

    @takes(_PREDICTING)
    def links(
        self, edges: Data, nodes: Data = None, *, ids: Ids = None, top: int = 10, **options: Any
    ) -> Columns:
        """Returns each node's best new links: `source`, `target`, `score`, and any `relation`."""
        if top < 1:
            raise _core.InputError(f"top is {top}, but must be at least 1")
        return self._link_rows(options | {"edges": edges, "nodes": nodes}, ids, top, None)

    @takes(_PREDICTING)
    def score(self, pairs: Data, edges: Data, nodes: Data = None, **options: Any) -> NDArray[Any]:
        """Returns the score of each of the `pairs`, which are written as the edges are."""
        return self._link_rows(options | {"edges": edges, "nodes": nodes}, None, 1, pairs)["score"]

    @takes(_EVALUATING)
    def evaluate(self, edges: Data, nodes: Data = None, **options: Any) -> dict[str, Any]:
        """Returns what `rowmill graph evaluate --json` prints."""
        options |= {"edges": edges, "nodes": nodes}
        with as_paths(graph_tables(options)) as paths:
            keywords = checked(options | paths, _EVALUATING)
            text = self._saved.use(lambda folder: _core.evaluate_graph(folder, keywords))
        return json.loads(text)

    def _node_rows(
        self, options: dict[str, Any], ids: Ids, classifies: bool
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        with as_paths(graph_tables(options)) as paths:
            asked = checked(options | paths, _PREDICTING), _chosen(ids), classifies
            names, rows = self._saved.use(lambda folder: _core.graph_node_rows(folder, *asked))
        return as_ids(names), rows

    def _link_rows(self, options: dict[str, Any], ids: Ids, top: int, pairs: Data) -> Columns:
        with as_paths(graph_tables(options | {"pairs": pairs})) as paths:
            files = paths.pop("pairs")
            if pairs is not None and not files:
                raise _core.InputError("there are no pairs")
            asked = checked(options | paths, _PREDICTING), _chosen(ids), top, files
            texts, scores = self._saved.use(lambda folder: _core.graph_link_rows(folder, *asked))
        columns = {"source": as_ids(texts[0]), "target": as_ids(texts[1]), "score": scores}
        return columns | ({"relation": np.array(texts[2], object)} if any(texts[2]) else {})


def _chosen(ids: Ids) -> list[str] | None:
    return None if ids is None else as_texts(ids)


@takes(_COMMAND.keywords)
def train(
    edges: Data, nodes: Data = None, *, out: Folder | None = None, **options: Any
) -> GraphModel:
    """Trains a graph model, as `rowmill.train` trains a click model.

    edges: Files, a frame, or an array with rows of source, target and perhaps weight.
    nodes: Files or a frame, with a node's id and then its features and label.
    """
    checked(options, _COMMAND.keywords)
    options = _launch.launch_flags() | options | {"edges": edges, "nodes": nodes}
    return GraphModel._train(_COMMAND, graph_tables(options), out, options)
