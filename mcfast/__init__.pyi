from .envs.blackjack import Blackjack as Blackjack
from .envs.tabular import TabularMDP as TabularMDP
from .results.storage import load as load

__version__: str
