"""Experiment 5: credit assignment, and the model as a critic (Chen et al. 2021, 5.4 and 5.5)."""

import keras
import numpy as np
from lab import Job, main
from showing import panels, save, spread, table

import tf_dt
from tf_dt.policies.model_file import load_model

KEY_ROOM, DOOR_ROOM = 2, 4  # Features of an observation, after the offset to the item.
EPISODES = 4000


def jobs(lab, data, methods):
    # Random play wins 3.1% of its episodes.
    wins = {"data.top_fraction": 0.025, "data.top_fraction_of": "episodes"}
    return {"critic": Job(data[-1], "Critic")} | {
        (name, method): Job(name, "BC", changes=wins) if method == "%BC" else Job(name, method)
        for name in data
        for method in methods
    }


def show(lab, runs, data, methods):
    def success(job):
        # A small set may have too few wins for its default target to be one.
        return spread(100 * lab.over_seeds(job, target_return=1.0), ".1f")

    rows = [[name, *(success(runs[name, method]) for method in methods)] for name in data]
    table(lab, ["Data", *methods], rows)
    show_critic(lab, load_model(lab.train(runs["critic"])))


def show_critic(lab, model):
    """The estimate and the attention on new random episodes, each as one whole window."""
    environment = model.data.tasks[0].environment
    episodes = list(
        tf_dt.record(lambda _, random: random.integers(4), environment, EPISODES, first_seed=0)
    )
    window = as_window(episodes)
    observation, valid = window["observation"], window["valid"]
    estimate = np.where(valid, keras.ops.convert_to_numpy(model(window)["return"]), np.nan)

    holding = (observation[..., KEY_ROOM] == 1) & ~observation[..., :2].any(axis=-1)
    key, won = holding.any(axis=1), window["return_to_go"][:, 0] > 0
    figure, (left, right) = panels(2)
    groups = {"Key, then door": won, "Key, no door": key & ~won, "No key seen": ~key & ~won}
    for label, chosen in groups.items():
        left.plot(np.ma.masked_invalid(estimate[chosen]).mean(axis=0), label=label)
    left.set(title="The critic's estimate", xlabel="Step", ylabel="Chance of the reward")
    left.legend(loc="upper left", fontsize=8)

    # What the last step of a won episode attends to, over all layers and heads.
    chosen = np.flatnonzero(won & key)
    last = valid[chosen].sum(axis=1) - 1
    wins = {name: field[chosen] for name, field in window.items()}
    attention = keras.ops.convert_to_numpy(model.attention(wins, "return")).mean(axis=(1, 2))
    by_step = attention[np.arange(len(chosen)), last].reshape(*valid[chosen].shape, -1).sum(-1)
    kinds = {
        "Key room,\nkey held": holding[chosen],
        "Key room,\nbefore": (observation[chosen, :, KEY_ROOM] == 1) & ~holding[chosen],
        "Empty\nroom": observation[chosen, :, KEY_ROOM + 1] == 1,
        "Door\nroom": observation[chosen, :, DOOR_ROOM] == 1,
    }
    at_door = np.arange(valid.shape[1]) == last[:, None]
    kinds |= {"Door\nroom": kinds["Door\nroom"] & ~at_door, "Beside\nthe door": at_door}
    even = np.broadcast_to(1 / (last[:, None] + 1), by_step.shape)
    ratios = {kind: by_step[steps].sum() / even[steps].sum() for kind, steps in kinds.items()}
    right.bar(ratios.keys(), ratios.values())
    right.axhline(1, linestyle="--", color="grey")
    right.set(title="Its attention before the door", ylabel="Multiple of an even share")
    right.tick_params(axis="x", labelsize=8)
    save(lab, figure)

    entering = observation[..., DOOR_ROOM].argmax(axis=1)
    estimate = estimate[np.arange(len(entering)), entering]
    rows = [
        [label, f"{estimate[chosen].mean():.3f}", f"{won[chosen].mean():.3f}"]
        for label, chosen in {"Key seen held": key, "Not": ~key}.items()
    ]
    table(lab, ["On entering the last room", "Estimate", "True rate"], rows, "critic")


def as_window(episodes):
    length = max(map(len, episodes))

    def padded(rows):
        return np.pad(rows, [(0, length - len(rows))] + [(0, 0)] * (rows.ndim - 1))

    return {
        "observation": np.stack([padded(e.observation[: len(e)]) for e in episodes]),
        "action": np.stack([padded(e.action) for e in episodes]),
        "return_to_go": np.stack([padded(e.reward[::-1].cumsum()[::-1]) for e in episodes]),
        "timestep": np.stack([padded(np.arange(len(e))) for e in episodes]),
        "valid": np.stack([padded(np.ones(len(e), bool)) for e in episodes]),
    }


if __name__ == "__main__":
    main(jobs, show)
