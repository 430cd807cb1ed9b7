"""Settings: what they are (`schema`), and how files and overrides give them (`loading`)."""

from ppdet_eval.config.loading import load_config
from ppdet_eval.config.schema import Config

__all__ = ["Config", "load_config"]
