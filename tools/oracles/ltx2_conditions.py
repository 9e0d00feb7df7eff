"""Writes a clip, a sound and an IC-LoRA, and what diffusers' LTX pipelines make of them with the tiny models.

No diffusers pipeline takes a sound, so hooks make its transformer hold one as Lightricks' A2VidPipelineTwoStage does.

python -m tools.oracles.ltx2_conditions
"""

import argparse
import subprocess
import wave
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import (
    FlowMatchEulerDiscreteScheduler,
    LTX2InContextPipeline,
    LTX2LatentUpsamplePipeline,
    LTX2LatentUpsamplerModel,
    LTX2VideoTransformer3DModel,
)
from diffusers.pipelines.ltx2.pipeline_ltx2_condition import LTX2ConditionPipeline, LTX2VideoCondition
from diffusers.pipelines.ltx2.pipeline_ltx2_ic_lora import LTX2ReferenceCondition
from diffusers.utils import load_image
from PIL import Image
from safetensors.torch import load_file, save_file
from transformers.audio_utils import mel_filter_bank

from tools.oracles.ltx2 import fuse, guidance, parse
from tools.oracles.recording import record_case

OUT = Path("tests/cases/ltx2_conditions")
CLIP = (17, 26, 38, 3)
DOWNSCALE = 2
SAMPLES_PER_TOKEN = 640
DEV = "-m ../ltx2/dev --stg-blocks 1 --steps 3"
OTHER = "-m ../ltx2_options/other --stg-blocks 0 --steps 2"
TWO_STAGES = "--upsampler ../ltx2_options/upsampler --stage-two-lora ../ltx2_options/distilled.safetensors"
PICTURE = "../ltx2_images/last.png"
CASES = {
    "keyframes": (
        "a clip at the start, a compressed picture off the latents' grid and a clip that is cut, at three strengths",
        f"{DEV} -W 96 -H 64 --video-frames 33 --keyframe 0:clip.mkv:0.6 --keyframe 20:{PICTURE}:0.3"
        " --keyframe 17:clip.mkv",
    ),
    "in_context": (
        "an IC-LoRA with two references at half size, one of them weakened, and a keyframe",
        f"{OTHER} -W 128 -H 192 --video-frames 17 --lora in_context.safetensors --ref-video clip.mkv:0.7"
        f" --ref-video {PICTURE} --keyframe 9:{PICTURE} --image-crf 0",
    ),
    "in_context_two_stages": (
        "the second stage encodes the keyframes again, and has neither the reference nor the IC-LoRA",
        f"{OTHER} {TWO_STAGES} -W 256 -H 128 --video-frames 9 --lora in_context.safetensors --ref-video clip.mkv"
        f" --keyframe 0:{PICTURE}:0.8 --keyframe 5:{PICTURE}:0.5 --image-crf 0",
    ),
    "sound": (
        "a sound that is shorter than the video, with a weakened picture and every kind of guidance",
        f"{DEV} -W 64 -H 64 --video-frames 17 --audio sound.wav --keyframe 0:{PICTURE}:0.7 --image-crf 0",
    ),
    "sound_two_stages": (
        "both stages hold a sound that is longer than the video",
        f"{OTHER} {TWO_STAGES} -W 128 -H 64 --video-frames 9 --audio sound.wav --keyframe 1:{PICTURE} --image-crf 0",
    ),
}
FFMPEG = ["ffmpeg", "-v", "error", "-y"]
RAW = ["-f", "rawvideo", "-pix_fmt", "rgb24"]


def write_inputs() -> None:
    random = np.random.default_rng(0)
    count, height, width, _ = CLIP
    coarse = Image.fromarray(random.integers(0, 256, (8, 16, 3), np.uint8))
    scene = np.array(coarse.resize((width + 2 * count, height + count), Image.Resampling.BICUBIC))
    frames = np.stack([scene[i : i + height, 2 * i : 2 * i + width] for i in range(count)])
    command = [*FFMPEG, *RAW, "-s", f"{width}x{height}", "-r", "24", "-i", "-", "-c:v", "ffv1", "-pix_fmt", "bgr0"]
    subprocess.run([*command, "-bitexact", str(OUT / "clip.mkv")], input=frames.tobytes(), check=True)

    time = np.arange(8000)[:, None] / 16000
    sound = 0.4 * np.sin(2 * np.pi * np.array([300, 2000]) * time * (1 + 2 * time)) + random.normal(0, 0.03, (8000, 2))
    with wave.open(str(OUT / "sound.wav"), "wb") as file:
        file.setparams((2, 2, 16000, 0, "NONE", ""))
        file.writeframes((sound * 32768).astype("<i2").tobytes())

    torch.manual_seed(0)
    factors = {}
    for name, values in load_file(
        OUT / "../ltx2_options/other/transformer/diffusion_pytorch_model.safetensors"
    ).items():
        if ".attn1.to_" in name and name.endswith(".weight"):
            stem = "transformer." + name.removesuffix(".weight")
            factors[f"{stem}.lora_A.weight"] = (torch.randn(2, values.shape[1]) / values.shape[1] ** 0.5).bfloat16()
            factors[f"{stem}.lora_B.weight"] = (0.5 * torch.randn(values.shape[0], 2)).bfloat16()
    save_file(factors, OUT / "in_context.safetensors", {"reference_downscale_factor": str(DOWNSCALE)})


def frames_in(name: str) -> list[Image.Image]:
    if name.endswith(".png"):
        return [load_image(str(OUT / name))]
    raw = subprocess.run([*FFMPEG, "-i", str(OUT / name), *RAW, "-"], capture_output=True, check=True).stdout
    return [Image.fromarray(frame) for frame in np.frombuffer(raw, np.uint8).reshape(CLIP)]


def sound_latents(pipeline: LTX2ConditionPipeline, tokens: int, repeats: int = 1) -> torch.Tensor:
    """The result is [1, channels, tokens, bins] in the sampler's scale."""
    with wave.open(str(OUT / "sound.wav")) as file:
        levels = np.frombuffer(file.readframes(file.getnframes()), "<i2").reshape(-1, 2)
    samples = torch.from_numpy(np.tile(levels, (repeats, 1)).T / 32768).float()
    samples = torch.nn.functional.pad(samples, (0, max(tokens * SAMPLES_PER_TOKEN - samples.shape[1], 0)))
    magnitudes = torch.stft(samples, 1024, 160, window=torch.hann_window(1024), return_complex=True).abs()
    vae = pipeline.audio_vae
    bands = mel_filter_bank(513, vae.config.mel_bins, 0, 8000, 16000, norm="slaney", mel_scale="slaney")
    mel = (magnitudes.transpose(1, 2) @ torch.from_numpy(bands).float()).clamp(min=1e-5).log()
    with torch.no_grad():
        latents: torch.Tensor = vae.encode(mel[None]).latent_dist.mode()[:, :, :tokens]
    mean, deviation = (values.view(1, latents.shape[1], 1, -1) for values in (vae.latents_mean, vae.latents_std))
    latents = (latents - mean) / deviation
    return latents.contiguous()


def hold(transformer: LTX2VideoTransformer3DModel, sound: torch.Tensor) -> None:
    """Each stream's scale and shift follow its own timesteps, and its gate follows the other stream's."""
    gate_scale = transformer.config.cross_attn_timestep_scale_multiplier / transformer.config.timestep_scale_multiplier
    step = {}

    def enter(_module: object, args: object, given: dict[str, Any]) -> tuple[object, dict[str, Any]]:
        step["video"], batch = given["sigma"], len(given["sigma"])
        texts = given["audio_encoder_hidden_states"]
        return args, given | {
            "audio_hidden_states": sound.transpose(1, 2).flatten(2).expand(batch, -1, -1),
            "audio_encoder_hidden_states": texts[-1:].expand_as(texts),
            "audio_timestep": torch.zeros(batch),
            "audio_sigma": torch.zeros(batch),
            "use_cross_timestep": False,
        }

    def unperturbed(_module: object, args: object, given: dict[str, Any]) -> tuple[object, dict[str, Any]]:
        return args, given | {"perturbation_mask": None, "all_perturbed": False}

    transformer.register_forward_pre_hook(enter, with_kwargs=True)
    transformer.av_cross_attn_video_a2v_gate.register_forward_pre_hook(lambda *_: (0 * step["video"],))
    transformer.av_cross_attn_audio_v2a_gate.register_forward_pre_hook(lambda *_: (gate_scale * step["video"],))
    for block in transformer.transformer_blocks:
        block.audio_attn1.register_forward_pre_hook(unperturbed, with_kwargs=True)


def run(words: list[str]) -> dict[str, torch.Tensor]:
    args = parse(words)
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in ("--keyframe", "--ref-video"):
        parser.add_argument(flag, action="append", default=[], type=lambda text: [*text.split(":"), "1"])
    parser.add_argument("--audio")
    own = parser.parse_known_args(words)[0]

    # diffusers counts in latent frames, and a fraction of one places a picture between them.
    conditions = []
    for frame, name, strength, *_ in own.keyframe:
        index = int(frame) and ((int(frame) + 7) // 8 if int(frame) % 8 == 1 else (int(frame) + 7) / 8)
        conditions.append(LTX2VideoCondition(frames_in(name), index, float(strength), crf=args.image_crf))
    references = [LTX2ReferenceCondition(frames_in(name), float(strength)) for name, strength, *_ in own.ref_video]

    pipeline = (LTX2InContextPipeline if references else LTX2ConditionPipeline).from_pretrained(
        OUT / args.m, torch_dtype=torch.float32
    )
    fuse(pipeline, OUT, args.lora)
    results = {}
    if own.audio:
        results["audio_latents"] = sound_latents(pipeline, round(args.video_frames / args.fps * 25))
        hold(pipeline.transformer, results["audio_latents"])
    common = {"prompt": args.p, "negative_prompt": args.n, "num_frames": args.video_frames, "frame_rate": args.fps}
    common |= {"generator": torch.Generator("cpu").manual_seed(args.s), "conditions": conditions}
    common |= {"return_dict": False, "output_type": "latent"}
    stage = {"num_inference_steps": args.steps, "spatio_temporal_guidance_blocks": [int(args.stg_blocks)]}
    stage |= guidance(args.cfg_scale, args.audio_cfg_scale, args.stg_scale, args.modality_scale, args.guidance_rescale)
    if references:
        stage |= {"reference_conditions": references, "reference_downscale_factor": DOWNSCALE}
    if args.upsampler:
        video, audio = pipeline(**common, **stage, width=args.W // 2, height=args.H // 2)
        upsampler = LTX2LatentUpsamplerModel.from_pretrained(OUT / args.upsampler, torch_dtype=torch.float32)
        video = LTX2LatentUpsamplePipeline(pipeline.vae, upsampler)(latents=video, output_type="latent").frames
        fuse(pipeline, OUT, args.lora and f"{args.lora}:-1")
        fuse(pipeline, OUT, args.stage_two_lora)
        pipeline.scheduler = FlowMatchEulerDiscreteScheduler()
        stage = {"latents": video, "audio_latents": audio, "sigmas": args.stage_two_sigmas} | guidance(1, 1, 0, 1, 0)
    video, _ = pipeline(**common, **stage, width=args.W, height=args.H)
    vae = pipeline.vae
    video = pipeline._normalize_latents(video, vae.latents_mean, vae.latents_std, vae.config.scaling_factor)
    return results | {"latents": video.contiguous()}


def main() -> None:
    OUT.mkdir(exist_ok=True)
    write_inputs()
    for name, (about, flags) in CASES.items():
        words = ["-p", "A paper boat drifts.", "-n", "blurry", "--no-decode", *flags.split()]
        # A reference sways the tiny model so little that a wrong filter in its resizing stays within 1e-4.
        record_case(OUT / name, f"{about}; latents only", words, run(words), 1e-5 if "--ref-video" in words else 1e-4)
    # The program encodes a sound of this length in two pieces.
    pipeline = LTX2ConditionPipeline.from_pretrained(OUT / "../ltx2/distilled", torch_dtype=torch.float32)
    save_file({"audio_latents": sound_latents(pipeline, 300, repeats=25)}, OUT / "long_sound.safetensors")


if __name__ == "__main__":
    main()
