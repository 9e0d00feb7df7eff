"""The types of the keywords, as `make keywords` writes them. include/mutoscope/ explains each."""

import os
from collections.abc import Sequence
from typing import Literal, Required, TypeAlias, TypedDict

StrPath: TypeAlias = str | os.PathLike[str]


class LoraFields(TypedDict, total=False):
    """A LoRA that may be limited to some blocks or layers, as in `Binding`."""

    path: Required[StrPath]
    strength: float | Sequence[float]
    blocks: Sequence[int]
    layers: Sequence[str]


Lora: TypeAlias = StrPath | tuple[StrPath, float | Sequence[float]] | LoraFields


class Options(TypedDict, total=False):
    """Where a model runs, and files that replace its parts."""

    models_dir: StrPath | None
    diffusion_model: StrPath | None
    config: StrPath | None
    vae: StrPath | None
    t5xxl: StrPath | None
    tokenizer: StrPath | None
    high_noise_diffusion_model: StrPath | None
    llm: StrPath | None
    llm_vision: StrPath | None
    clip_vision: StrPath | None
    audio_vae: StrPath | None
    embeddings_connectors: StrPath | None
    special_tokens: StrPath | None
    duration_head: StrPath | None
    qkv_order: Literal["auto", "stacked", "heads"]
    lora_model_dir: StrPath | None
    adapter_mode: Literal["auto", "immediately", "at_runtime"]
    allow_unmatched: bool
    backend: Literal["auto", "cpu", "cuda", "vulkan", "reference"]
    type: Literal["auto", "f32", "bf16", "int8", "fp8"]
    threads: int
    max_memory: int | None
    keep_loaded: bool


class Settings(TypedDict, total=False):
    """One video. Whatever is left out, or None, takes the model's own default."""

    negative_prompt: str | None
    seed: int
    width: int | None
    height: int | None
    frames: int | None
    fps: float | None
    steps: int | None
    high_noise_steps: int | None
    moe_boundary: float | None
    cfg_scale: float | None
    high_noise_cfg_scale: float | None
    flow_shift: float | None
    audio_flow_shift: float | None
    sampling_method: Literal["unipc", "euler", "euler_a", "lcm", "res_multistep", "dpm++2m"] | None
    scheduler: Literal["simple", "normal", "sgm_uniform", "beta", "linear_quadratic"] | None
    eta: float | None
    sigmas: Sequence[float] | None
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
    init_image: StrPath | None
    end_image: StrPath | None
    fit: Literal["crop", "pad", "stretch"] | None
    image_crf: int | None
    prefix_video: StrPath | None
    init_video: StrPath | None
    strength: float | None
    mask: StrPath | None
    control_video: StrPath | None
    vace_strength: float | None
    keyframes: Sequence[tuple[int, StrPath] | tuple[int, StrPath, float]] | None
    audio: StrPath | None
    extend: StrPath | None
    window_frames: int | None
    window_overlap: int | None
    ref_images: Sequence[StrPath] | None
    ref_videos: Sequence[StrPath] | None
    ref_video_strengths: Sequence[float] | None
    ref_video_audios: Sequence[StrPath] | None
    ref_audios: Sequence[StrPath] | None
    ref_image_size: int | None
    cache_mode: Literal["none", "flowcache"] | None
    cache_threshold: float | None
    cache_warmup: int | None
    kv_budget: int | None
    kv_queries: str | None
    attention: Literal["dense", "sparse"] | None
    attention_error: float | None
    attention_density: float | None
    attention_blocks: Literal["regrouped", "consecutive"] | None
    loras: Sequence[Lora] | None
    high_noise_loras: Sequence[Lora] | None
    low_noise_loras: Sequence[Lora] | None
    stage_two_loras: Sequence[Lora] | None
    loras_at: Sequence[tuple[int, Lora]] | None
    rewriter: StrPath | None
    no_rewrite: bool
    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    inputs: StrPath | None
    no_record: bool
    output: StrPath | None
    overwrite: bool
    save_every: float | None
    resume: bool
    decode: bool


class OptionsAndSettings(Options, Settings):
    pass
