"""What Q must remember of an episode, where rewards depend on more than the present step."""

import numpy as np

from tf_dt.evaluation.estimates.features import standardised
from tf_dt.evaluation.estimates.logs import Logs
from tf_dt.evaluation.estimates.networks import Ensemble, squared_error

ROUNDS, WIDTH, RATE = 8, 64, 1e-2
FEWEST_EPISODES = 50
GAIN, NEGLIGIBLE = 0.8, 0.05
"""Memory must cut the unexplained share of the rewards' variance by the first factor, if that share
is more than the second."""


def memory_features(logs: Logs, states: np.ndarray, actions: np.ndarray, seed: int) -> np.ndarray:
    """Each feature's sum over the episode so far, or no columns if that would only add noise."""
    count, nothing = len(logs.lengths), np.zeros((len(logs), 0), np.float32)
    if count < FEWEST_EPISODES or logs.reward.min() == logs.reward.max():
        return nothing
    present = np.concatenate([states, actions], axis=1)
    memory = standardised(logs.sums_before(present))
    time, reward = standardised(logs.timestep[:, None]), standardised(logs.reward[:, None])
    random = np.random.default_rng(seed)
    held_out = (random.permutation(count) % 5 == 0)[logs.episode]

    def error(remembered: np.ndarray) -> float:
        inputs = np.concatenate([present, time, remembered], axis=1)
        network = Ensemble(1, [inputs.shape[1], WIDTH, WIDTH, 1], True, random)
        seen = inputs[~held_out], reward[None, ~held_out], np.ones((1, np.sum(~held_out)))
        for done in range(ROUNDS):
            network.train(*seen, RATE * (1 - done / ROUNDS), squared_error)
        return float(np.mean((network(inputs[held_out]) - reward[held_out]) ** 2))

    without = error(0 * memory)
    return memory if without > NEGLIGIBLE and error(memory) < GAIN * without else nothing
