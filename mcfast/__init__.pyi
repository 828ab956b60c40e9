from .envs.arrays import from_arrays as from_arrays
from .envs.blackjack import Blackjack as Blackjack
from .envs.grids import Racetrack as Racetrack
from .envs.grids import WindyCliff as WindyCliff
from .envs.gym import from_gymnasium as from_gymnasium
from .envs.random_mdp import RandomMDP as RandomMDP
from .envs.tabular import TabularMDP as TabularMDP
from .envs.textbook import InfiniteVariance as InfiniteVariance
from .envs.textbook import Loop as Loop
from .envs.textbook import RandomWalk as RandomWalk
from .exact import solve as solve
from .results.solution import Solution as Solution
from .results.storage import load as load

__version__: str
