"""One folder an algorithm. Each registers by defining its model, and has its presets as TOML."""

import importlib
import pkgutil
from pathlib import Path

from tf_dt.models.registry import register_presets

for _folder in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_folder.name}.model")
for _file in sorted(Path(__file__).parent.glob("*/*.toml")):
    register_presets(_file)
