"""Estimating what an update forgot, without the old data: the replay risk (eq. 10 and 11).

This detects collapse. It cannot see the loss of anything that the generator never learned.
"""

import numpy as np

from tf_lifelong.data.task import UNLABELLED, Split
from tf_lifelong.model.model import Model
from tf_lifelong.model.records import Retention

_PROBES = 2000
_PROBES_PER_PAIR = (8, 200)


def estimate_retention(previous: Model, updated: Model) -> tuple[Retention, ...]:
    """Return an estimate for each (task, class) of the previous model.

    The classifier and the generator can each fail alone. So the new classifier judges the old
    generator's images and the old classifier judges the new generator's, and the worse counts.
    """
    catalog = previous.catalog
    if not catalog.pairs:
        return ()
    each = int(np.clip(_PROBES // len(catalog.pairs), *_PROBES_PER_PAIR))
    pairs = np.repeat(np.arange(len(catalog.pairs)), each)
    old, new = (m.generate_pairs(pairs, np.random.default_rng(0)).x for m in (previous, updated))
    before = _scores(previous, old, pairs)
    after = np.minimum(_scores(updated, old, pairs), _scores(previous, new, pairs))
    # One more success on each side keeps a class that was never learned from counting as lost.
    kept = (after + 1 / each) / (before + 1 / each)

    so_far = {(r.task, r.label): r.kept_overall for r in previous.records[-1].retention}
    estimates = []
    for pair, share in zip(catalog.pairs, kept.tolist(), strict=True):
        task, label = catalog.tasks[pair.task_id], str(catalog.class_names(pair.class_id))
        overall = min(1.0, so_far.get((task, label), 1.0) * share)
        score = previous.records[pair.task_id].class_scores.get(label)
        estimates.append(
            Retention(
                task=task,
                label=label,
                kept=min(1.0, share),
                kept_overall=overall,
                estimated_score=None if score is None else score * overall,
            )
        )
    return tuple(estimates)


def _scores(judge: Model, images: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return each pair's accuracy or, without labels, the variance that reconstruction explains."""
    encoding, scores = judge.encode(Split.of(images)), []
    for index in np.unique(pairs):
        rows, class_id = pairs == index, judge.catalog.pairs[index].class_id
        if class_id != UNLABELLED:
            scores.append(np.mean(encoding.class_probs[rows].argmax(axis=1) == class_id))
            continue
        pixels = images[rows].astype(np.float32)
        error = np.square(judge.decode(*(x[rows] for x in encoding.latents)) - pixels).mean()
        scores.append(max(0, 1 - error / (pixels.var(axis=0).mean() + 1)))
    return np.array(scores)
