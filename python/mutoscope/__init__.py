"""Video from a prompt, with diffusion transformers."""

from . import _native, lora
from ._calls import Progress
from ._errors import Error, InputError, RunError
from ._pipeline import Adapter, Binding, Pipeline, Sound, Video, generate
from ._types import Options, Settings

__version__: str = _native.version()
__all__ = [
    "Adapter",
    "Binding",
    "Error",
    "InputError",
    "Options",
    "Pipeline",
    "Progress",
    "RunError",
    "Settings",
    "Sound",
    "Video",
    "generate",
    "lora",
]
