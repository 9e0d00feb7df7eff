"""The keywords of `Pipeline` and of its videos. They are the fields of include/mutoscope/, which explains each."""

import difflib
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, TypeAlias, TypedDict

from ._errors import InputError

StrPath: TypeAlias = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """Where a model runs, and files that replace its parts."""

    backend: Literal["auto", "cpu", "cuda", "reference"]
    type: Literal["auto", "f32", "bf16", "int8", "fp8"]
    threads: int
    max_memory: int | None
    keep_loaded: bool
    adapter_mode: Literal["auto", "immediately", "at_runtime"]

    diffusion_model: StrPath | None
    high_noise_diffusion_model: StrPath | None
    config: StrPath | None
    vae: StrPath | None
    audio_vae: StrPath | None
    t5xxl: StrPath | None
    llm: StrPath | None
    tokenizer: StrPath | None
    clip_vision: StrPath | None
    embeddings_connectors: StrPath | None
    special_tokens: StrPath | None


class Settings(TypedDict, total=False):
    """One video. Whatever is left out, or None, takes the model's own default."""

    negative_prompt: str | None
    width: int | None
    height: int | None
    frames: int | None
    fps: float | None
    seed: int
    output: StrPath | None
    no_record: bool

    steps: int | None
    high_noise_steps: int | None
    moe_boundary: float | None
    cfg_scale: float | None
    high_noise_cfg_scale: float | None
    flow_shift: float | None
    sampling_method: Literal["unipc", "euler"] | None
    sigmas: Sequence[float] | None

    init_image: StrPath | None
    end_image: StrPath | None
    fit: Literal["crop", "pad", "stretch"] | None
    image_crf: int | None
    prefix_video: StrPath | None
    inputs: StrPath | None

    audio_cfg_scale: float | None
    stg_scale: float | None
    stg_blocks: Sequence[int] | None
    modality_scale: float | None
    guidance_rescale: float | None
    upsampler: StrPath | None
    stage_two_sigmas: Sequence[float] | None

    causal: bool
    chunk_frames: int | None
    kv_window: int | None
    kv_sink: int | None
    kv_positions: Literal["absolute", "window"] | None
    prompt_changes: Sequence[tuple[int, str]] | None

    cache_mode: Literal["none", "flowcache"] | None
    cache_threshold: float | None
    cache_warmup: int | None
    kv_budget: int | None
    kv_queries: str | None


def path_text(path: StrPath) -> str:
    text = os.fsdecode(path)
    if "\0" in text:  # the system would stop reading there, and open another file
        raise InputError(f"{text!r} holds a null character")
    return text


def checked(keywords: Mapping[str, object], known: Collection[str]) -> dict[str, object]:
    """Refuses unknown names, drops None, and makes strings of paths. The native module checks the types."""
    for name in keywords:
        if name not in known:
            advice = "".join(f". Did you mean {near!r}?" for near in difflib.get_close_matches(name, known, n=1))
            raise TypeError(f"unexpected keyword argument {name!r}{advice}")
    return {
        name: path_text(value) if isinstance(value, str | os.PathLike) else value
        for name, value in keywords.items()
        if value is not None
    }
