"""Decision Transformers for offline reinforcement learning, on TensorFlow and Keras 3."""

import importlib
from typing import Any

import wrapt

__version__ = "0.3.0"

# Each name loads on first use, so that reading data or `tf-dt --help` does not start TensorFlow.
_MODULES = {
    "InputError": "errors",
    "Stopped": "errors",
    "WindowSpec": "specs",
    "ComputedField": "specs",
    "keep_freed_memory": "runtime.allocator",
    "load_episodes": "data.loading",
    "Episodes": "data.episodes",
    "mix": "data.episodes",
    "audit": "data.audit",
    "write_rlds": "data.formats.rlds_writer",
    "CropRotate": "data.pipeline.augment",
    "DelayedReward": "envs.wrappers",
    "from_preset": "models.presets",
    "register_presets": "models.registry",
    "WindowModel": "models.base",
    "ModelConfig": "models.config",
    "Term": "models.terms",
    "ParameterGroup": "models.optimizer",
    "Actor": "policies.actor",
    "import_checkpoint": "algorithms.decision_transformer.importers",
    "GuidedModel": "algorithms.guided_dt.model",
    "SequenceModel": "algorithms.decision_transformer.model",
    "FeedForwardModel": "algorithms.udrl.model",
    "RepresentationModel": "algorithms.contrastive.model",
    "QModel": "algorithms.dqn.model",
    "ActorCriticModel": "algorithms.actor_critic.model",
    "ImplicitQModel": "algorithms.iql.model",
    "Td3Model": "algorithms.td3_bc.model",
    "TrajectoryModel": "algorithms.trajectory_transformer.model",
    "predict_trajectory": "algorithms.trajectory_transformer.forecast",
    "Policy": "policies.policy",
    "make_policy": "policies.policy",
    "Agent": "policies.agent",
    "for_game": "policies.screens",
    "export": "policies.exported",
    "load_policy": "policies.export",
    "evaluate": "evaluation.evaluate",
    "sweep_targets": "evaluation.evaluate",
    "save_gif": "evaluation.video",
    "collect": "evaluation.collect",
    "record": "evaluation.collect",
    "get_strategy": "training.strategy",
    "make_optimizer": "training.optimizers",
    "attention_pictures": "training.pictures",
    "LogPictures": "training.summaries",
    "LogScores": "training.summaries",
    "preset_config": "runs.plan",
    "train": "runs.train",
    "study": "runs.studies.study",
    "estimate": "runs.estimating",
    "report": "runs.reports.page",
}
__all__ = sorted([*_MODULES, "layers"])


def __getattr__(name: str) -> Any:
    if name == "layers":
        return importlib.import_module("tf_dt.layers")
    if name not in _MODULES:
        raise AttributeError(f"module 'tf_dt' has no attribute '{name}'")
    return getattr(importlib.import_module(f"tf_dt.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


@wrapt.when_imported("keras")
def _introduce_models(keras: Any) -> None:
    """Lets `keras.models.load_model` find our classes after a bare `import tf_dt`."""

    class Deferred(keras.Model):
        @classmethod
        def from_config(cls, config: dict[str, Any]) -> Any:
            return __getattr__(cls.__name__).from_config(config)

    for name in _MODULES:
        if name == "CropRotate" or (name.endswith("Model") and name != "WindowModel"):
            keras.saving.get_custom_objects().setdefault(
                f"tf_dt>{name}", type(name, (Deferred,), {})
            )
