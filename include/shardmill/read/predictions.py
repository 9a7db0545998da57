"""Running a model on batches of features, and laying what it gives beside the rows' keys."""

import sys
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.errors import UsageError
from shardmill.format.roles import PREDICTION
from shardmill.read.arrays import Ragged
from shardmill.read.selection import mask_name

Features = dict[str, Any]


def named_inputs(model: Any, known: Collection[str]) -> list[str] | None:
    """List the features that a Keras model names as its inputs. None for a model that names none."""
    inputs = getattr(model, "input", None) if _is_a(model, "keras", "Model") else None
    if inputs is None:
        return None
    names = list(inputs) if isinstance(inputs, dict) else [one.name for one in model.inputs]
    features = [name for name in names if name in known]
    return features if set(names) <= {*features, *map(mask_name, features)} else None


def predictions(model: Any, batches: Iterable[tuple[Features, int]], keys: pa.Table | None) -> pa.Table:
    """Make the table of keys and predictions. Each batch comes with its number of rows."""
    if not callable(model):
        raise UsageError(f"A model is a Keras model, a PyTorch module or a function, not {model!r:.80}.")
    run = model
    if _is_a(model, "keras", "Model"):
        run = partial(_run_keras, model)
    elif _is_a(model, "torch.nn", "Module"):
        run = partial(_run_torch, model)
    chunks = [_as_arrow(run(features), rows) for features, rows in batches]
    column = pa.chunked_array(chunks or [pa.array([], pa.float32())])
    return pa.table({PREDICTION: column}) if keys is None else keys.append_column(PREDICTION, column)


def _is_a(model: Any, module: str, name: str) -> bool:
    """Tell a framework's model without importing the framework."""
    return module in sys.modules and isinstance(model, getattr(sys.modules[module], name))


def _run_keras(model: Any, features: Features) -> Any:
    keras, batch = sys.modules["keras"], dict(features)
    for name, values in batch.items():
        if not isinstance(values, Ragged) and values.dtype == object:  # Keras takes text only as a tensor
            batch[name] = keras.ops.convert_to_tensor(values, "string")
    output = model.predict_on_batch(batch)
    return tuple(output) if isinstance(output, list) else output


def _run_torch(model: Any, features: Features) -> Any:
    """Run a module on its own device, without dropout or gradients, and leave it in the mode that it had."""
    torch = sys.modules["torch"]
    device = next((one.device for one in (*model.parameters(), *model.buffers())), None)

    def placed(values: Any) -> Any:
        if isinstance(values, Ragged):
            return Ragged(*map(placed, values))
        return values if values.dtype == object else torch.as_tensor(values, device=device)

    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            return model({name: placed(values) for name, values in features.items()})
    finally:
        for module, mode in modes.items():
            module.training = mode


def _as_arrow(output: Any, rows: int) -> pa.Array:
    """Convert a batch's output. Several numbers for a row become a list, and several outputs a struct."""
    if isinstance(output, tuple):
        output = {str(place): one for place, one in enumerate(output)}
    if isinstance(output, Mapping):
        return pa.StructArray.from_arrays([_as_arrow(one, rows) for one in output.values()], list(output))
    if _is_a(output, "torch", "Tensor"):
        output = output.detach().cpu()
        output = output.float() if output.dtype == sys.modules["torch"].bfloat16 else output
    values = np.asarray(output)
    if values.shape[:1] != (rows,):
        raise UsageError(
            f"The model gave the shape {values.shape} for {rows:,} rows. It must give one result a row."
        )
    array = pa.array(values.reshape(-1).copy())  # a model may use its memory again
    for width in reversed(values.shape[1:] if values.size != rows else ()):
        array = pa.FixedSizeListArray.from_arrays(array, width)
    return array
