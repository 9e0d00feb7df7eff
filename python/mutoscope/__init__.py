"""Video from a prompt, with diffusion transformers."""

from . import _native, lora
from ._calls import Progress
from ._errors import Error, InputError, RunError
from ._jobs import Preset, Take, batch, generate, presets, resume
from ._pipeline import Adapter, Binding, Pipeline, Sound, Video
from ._types import Options, Settings

__version__: str = _native.version()
__all__ = [
    "Adapter",
    "Binding",
    "Error",
    "InputError",
    "Options",
    "Pipeline",
    "Preset",
    "Progress",
    "RunError",
    "Settings",
    "Sound",
    "Take",
    "Video",
    "batch",
    "generate",
    "lora",
    "presets",
    "resume",
]
