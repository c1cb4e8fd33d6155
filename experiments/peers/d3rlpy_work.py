"""d3rlpy's own `fit` and its own stateful player. Its `compile_graph` works only on CUDA."""

import d3rlpy
import d3rlpy_algorithms as algorithms
import gymnasium
import numpy as np
import onnx_export
import torch


def training(method, data, batch, **sizes):
    config = getattr(algorithms, method)(batch=batch, **sizes)
    slicer = d3rlpy.dataset.FrameStackTrajectorySlicer(4) if method == "atari_dt" else None
    picker = d3rlpy.dataset.FrameStackTransitionPicker(4) if method == "atari_dt" else None
    dataset = d3rlpy.dataset.MDPDataset(
        **np.load(data), trajectory_slicer=slicer, transition_picker=picker
    )
    algorithm = config.create(device="cpu")
    return lambda repeats: algorithms.fit(algorithm, dataset, repeats)


def evaluation(data, steps):
    algorithm = algorithms.dt().create(device="cpu")
    algorithms.fit(algorithm, d3rlpy.dataset.MDPDataset(**np.load(data)), 1)
    hopper = gymnasium.make("Hopper-v5", steps, terminate_when_unhealthy=False)

    def run(repeats):
        for seed in range(repeats):
            algorithms.play(algorithm, hopper, seed, target_return=10.0)

    return run


class Whole(torch.nn.Module):
    """The graph of d3rlpy's `save_policy`, which itself needs the `torch.jit.trace` of old."""

    def __init__(self, algorithm):
        super().__init__()
        self.transformer = algorithm.impl.modules.transformer
        self.scaler = algorithm.config.observation_scaler
        self.eval()

    def forward(self, observations, actions, returns, timesteps):
        window = self.scaler.transform(observations), actions, returns, timesteps
        return self.transformer(*(x[None] for x in (*window, torch.ones_like(returns))))[0, -1]


def exported_evaluation(data, steps, int8):
    """On ONNX Runtime. d3rlpy's export takes one window, which we must keep."""
    algorithm = algorithms.dt().create(device="cpu")
    algorithms.fit(algorithm, d3rlpy.dataset.MDPDataset(**np.load(data)), 1)
    hopper = gymnasium.make("Hopper-v5", steps, terminate_when_unhealthy=False)
    context = algorithm.config.context_size
    widths = [*hopper.observation_space.shape, *hopper.action_space.shape, 1]
    blank = [*(np.zeros((context, width), np.float32) for width in widths), np.zeros(context, int)]
    forward = onnx_export.exported(Whole(algorithm), tuple(map(torch.from_numpy, blank)), int8)

    def play(seed):
        window, to_go = [field.copy() for field in blank], 10.0
        observation, _ = hopper.reset(seed=seed)
        for step in range(steps):
            for field, value in zip(window, (observation, 0, to_go, step), strict=True):
                field[:-1], field[-1] = field[1:], value
            window[1][-1] = action = forward(*window)[0]
            observation, reward, *_ = hopper.step(action)
            to_go -= reward

    return lambda repeats: [play(seed) for seed in range(repeats)]
