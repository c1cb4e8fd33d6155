"""Changes to an environment's rewards."""

from typing import Any, SupportsFloat

import gymnasium


class DelayedReward(gymnasium.Wrapper):
    """Pays nothing until an episode's last step, then all of it (Chen et al. 2021).

    `Episodes.delay_rewards` does the same to data. Wrap this around any time limit.

    Attributes:
        owed: The rewards of this episode so far.
    """

    owed = 0.0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self.owed = 0.0
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.owed += float(reward)
        paid = self.owed if terminated or truncated else 0.0
        return observation, paid, terminated, truncated, info
