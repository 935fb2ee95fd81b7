"""Opens a model of any kind."""

from typing import Any

from rowmill import _core
from rowmill._model import Model
from rowmill._saved_model import SavedModel, location_of
from rowmill._trained import Folder
from rowmill.graph import GraphModel
from rowmill.recommend import Recommender


def load(path: Folder) -> Any:
    """Opens a model directory, and verifies it: a `Model`, a `Recommender` or a `GraphModel`."""
    manifest = SavedModel(location_of(path)).manifest()
    if "graph" in manifest:
        graph_model = GraphModel(path)
        graph_model._saved.use(_core.verify_model)
        return graph_model
    model = Recommender(path) if "recommender" in manifest else Model(path)
    model._predictor  # noqa: B018
    return model
