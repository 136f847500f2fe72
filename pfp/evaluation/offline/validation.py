"""The errors of `pfp eval data_path=`, on the windows that a training run holds out."""

import numpy as np

from pfp.data.sampling.windows import Mixture
from pfp.evaluation.offline.inference import RecordedInputs
from pfp.evaluation.offline.metrics import SquaredErrors, parts_of
from pfp.evaluation.offline.predictions import counted_targets, every_step, predict_windows
from pfp.evaluation.spacing import evenly_spaced
from pfp.models.policy import Policy


def validation_errors(
    model: Policy, valid: Mixture, most: int | None, rank: int = 0, world_size: int = 1
) -> list[SquaredErrors]:
    """Measure one rank's share of up to `most` evenly spaced windows. Each dataset with some gives one item."""
    parts = list(parts_of(model).values())
    datasets = [dataset for dataset in valid.labelled().parts if dataset.episodes]
    counted_in = [
        np.concatenate([counted_targets(dataset.table, episode, dataset.spec) for episode in dataset.episodes])
        for dataset in datasets
    ]
    scored_in = [np.flatnonzero(counted.any(axis=1)) for counted in counted_in]
    total = sum(map(len, scored_in))
    share = np.array(evenly_spaced(min(total, most or total), among=total), np.int64)[rank::world_size]

    errors = []
    for dataset, counted, scored in zip(datasets, counted_in, scored_in, strict=True):
        indices = scored[share[(share >= 0) & (share < len(scored))]]
        share = share - len(scored)
        if len(indices):
            windows = every_step(dataset.table, dataset.episodes, dataset.spec)
            inputs = RecordedInputs(model, dataset.table, reuses_frames=False)
            recorded, predicted = predict_windows(model, inputs, windows, indices)
            errors.append(SquaredErrors.measure(parts, recorded, predicted, counted[indices]))
    return errors
