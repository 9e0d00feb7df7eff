"""Files whose tensors look alike run as what they are, or are refused with the remedy."""

import json
import shutil
from pathlib import Path

import forms
import numpy as np
import pytest
from adapters import write_adapter
from support import FOX, LTX, WAN, made, read_tensors, refused, relative_error, report, run, write_tensors
from test_single_files import comfy_wan, kijai_ltx

TWO = WAN / "two_experts"
OPTIONS = LTX.parent / "ltx2_options"
WAN_JOB = ["generate", *FOX[:-2], "--type", "f32"]
LTX_JOB = ["generate", "-p", "rain", "-W", 64, "-H", 64, "--video-frames", 1]
HIGH, LOW = "--high-noise-diffusion-model", "--diffusion-model"


def summary(*arguments):
    return report(*arguments, "--dry-run")["summary"]


def latents(*arguments):
    return made(*arguments, "--no-decode")["latents"]


def saved(name, tensors, **metadata):
    path = Path(f"{name}.safetensors")
    path.parent.mkdir(exist_ok=True)
    write_tensors(path, tensors, metadata or None)
    return path


def expert(name, part, **metadata):
    config = json.dumps({"transformer": forms.wan_config(TWO / part)})
    return saved(name, forms.wan_transformer(TWO / part), config=config, **metadata)


def lora(name, **metadata):
    write_adapter("plain.safetensors", "lora", {"blocks.0.attn1.to_q.weight": np.zeros((40, 40), "f4")})
    return saved(name, read_tensors("plain.safetensors"), **metadata)


@pytest.fixture
def loose():
    """A job with all but its transformers."""
    return [*WAN_JOB, *comfy_wan(TWO)[4:]]


def test_a_lone_expert_is_refused_but_can_decode(loose):
    for flags in (
        [LOW, expert("wan2.2_t2v_low_noise_14B", "transformer_2")],
        ["-m", expert("Wan2_2-T2V-A14B_HIGH_fp8", "transformer")],
        [LOW, expert("renamed", "transformer", model_type="Wan2_2-T2V-A14B-high")],
        [LOW, expert("Wan2.2-T2V-A14B-Q8", "transformer")],
        [LOW, TWO],
        [LOW, "wan2.2_t2v_low_noise_14B.safetensors", "-m", WAN / "t2v"],
        [LOW, WAN.parent / "wan_images/two_experts/transformer"],
    ):
        assert f"needs both. Give the high-noise one with {HIGH}" in refused(*loose, *flags)
    run(*WAN_JOB, "-m", TWO, "--steps", 1, "--no-decode")
    run("decode", "output.safetensors", "-m", "renamed.safetensors", "--vae", TWO, "-o", "clip.safetensors")
    assert summary(*loose, LOW, expert("wan2.1_t2v_low_fp8", "transformer")).startswith("Wan 2.1 T2V")


def test_swapped_and_doubled_experts_are_refused(loose):
    high, low = expert("x_HIGH_fp8", "transformer"), expert("x_LOW_fp8", "transformer_2")
    first, second = expert("first", "transformer"), expert("second", "transformer_2")
    assert summary(*loose, HIGH, high, LOW, low) == summary(*loose, HIGH, first, LOW, second)
    for flags, words in [
        ([HIGH, low, LOW, high], f"is named as the high-noise expert, which goes to {HIGH}"),
        ([HIGH, low, LOW, second], f"is named as the low-noise expert, which goes to {LOW}"),
        ([HIGH, high, LOW, high], "is named as the high-noise expert"),
        ([HIGH, TWO / "transformer_2", LOW, TWO / "transformer"], "is the high-noise expert"),
        ([HIGH, first, LOW, first], "one expert is given twice"),
        ([HIGH, first, LOW, shutil.copy(first, "copy_low_noise.safetensors")], "one expert is given twice"),
        (["-m", TWO, LOW, high], "is named as the high-noise expert"),
    ]:
        assert words in refused(*loose, *flags)


def test_metadata_comes_before_the_name(loose):
    high = expert("a_low_noise", "transformer", model_type="Wan2_2-T2V-A14B-HIGH")
    low = expert("b_high_noise", "transformer_2", model_type="Wan2_2-T2V-A14B-LOW")
    assert summary(*loose, HIGH, high, LOW, low).startswith("Wan 2.2 T2V-A14B")
    assert "is the high-noise expert" in refused(*loose, HIGH, low, LOW, high)


def test_experts_of_which_only_the_headers_are_there_are_not_copies(loose):
    zeros = {name: np.zeros_like(values) for name, values in forms.wan_transformer(TWO / "transformer").items()}
    assert "A14B" in summary(*loose, "-m", TWO, HIGH, saved("a", zeros), LOW, saved("b", zeros))


def test_an_experts_lora_changes_that_expert_alone():
    job = [*WAN_JOB, "-m", TWO, "--steps", 4]
    high, low = lora("ink_HIGH_v1"), lora("ink_LOW_v1")
    for flags in (
        ["--lora", high],
        ["--lora", lora("renamed", ss_output_name="ink_high_noise")],
        ["--low-noise-lora", high, "--high-noise-lora", low],
        ["--low-noise-lora", high, "--high-noise-lora", high],
        ["-p", "<lora:ink_HIGH_v1:1>"],
    ):
        assert "would change the low-noise one. Give it with --high-noise-lora" in refused(*job, *flags)
    assert "the high-noise expert alone" in run(*job, "--high-noise-lora", high, "--dry-run").stderr
    both = ["--lora", f"{high}:0.5", "--lora", low]
    assert np.array_equal(
        latents(*job, *both), latents(*job, "--high-noise-lora", f"{high}:0.5", "--low-noise-lora", low)
    )
    assert "which expert a LoRA is for is a guess" in summary(*job, *both)
    assert "guess" not in summary(*job, "--lora", lora("low_poly"))


def test_a_loras_keys_and_its_present_name_count_too():
    job = [*WAN_JOB, "-m", TWO]
    assert "A14B" in summary(*job, "--high-noise-lora", lora("ink_high_noise", ss_output_name="ink_low_lr1e-4"))
    keyed = {f"transformer_2.{name[name.index('blocks') :]}": t for name, t in read_tensors(lora("plain")).items()}
    assert "A14B" in summary(*job, "--lora", saved("ink_low_noise", keyed))
    assert "the high-noise expert has none" in refused(*job, "--lora", saved("lightx2v", keyed))


def test_bake_aims_loras_as_generate_does():
    job = [*WAN_JOB, "--steps", 4, "-m"]
    high, low = lora("ink_high_noise"), lora("ink_low_noise")
    pair = ["--lora", f"{high}:0.5", "--lora", low]
    run("lora", "bake", "-m", TWO, *pair, "-o", "baked")
    assert relative_error(latents(*job, "baked"), latents(*job, TWO, *pair), latents(*job, TWO)) < 1e-2
    for flags in (["--lora", high], ["--high-noise-lora", low, "--low-noise-lora", high]):
        assert "but would change the" in refused("lora", "bake", "-m", TWO, *flags, "-o", "wrong")
    alone = expert("wan_low_noise", "transformer_2")
    assert "into the other" in refused("lora", "bake", "-m", alone, "--lora", high, "-o", "wrong.safetensors")


FOUR_STEPS = "Wan 2.2 T2V-A14B, 4 steps (2 high-noise, 2 low-noise), cfg 1, shift 5, euler, 32x32x5"
GUESS = "; few-step sampling is a guess from a file's name"


def test_a_four_step_checkpoint_takes_four_unguided_steps(loose):
    high, low = expert("high_noise_lightx2v_4step", "transformer"), expert("low_noise_4step", "transformer_2")
    assert summary(*loose, HIGH, high, LOW, low) == FOUR_STEPS + GUESS
    assert "4 steps (1 high-noise, 3 low-noise)" in summary(*loose, HIGH, high, LOW, low, "--high-noise-steps", 1)
    stated = expert("merged", "transformer", **{"modelspec.title": "Wan 8-step"})
    assert summary(*loose, LOW, stated) == "Wan 2.1 T2V, 8 steps, cfg 1, shift 5, euler, 32x32x5"
    assert "for about 8 steps" in run(*loose, LOW, stated, "--steps", 40, "--cfg-scale", 4, "--dry-run").stderr


def test_the_four_step_loras_bring_their_settings(loose):
    job = [*loose, HIGH, TWO, LOW, TWO]
    high, low = (lora(f"Wan2.2-4steps-lora/{level}_noise_model") for level in ("high", "low"))
    flags = ["--high-noise-lora", high, "--low-noise-lora", low]
    assert summary(*job, *flags) == FOUR_STEPS + GUESS
    by_hand = ["--lora", lora("unnamed"), "--sigmas", "1,0.9375,0.8333333333,0.625", "--sampling-method", "euler"]
    assert np.array_equal(latents(*job, *flags), latents(*job, *by_hand, "--cfg-scale", 1))
    assert "40 steps" in summary(*job, "--high-noise-lora", f"{high}:0", "--low-noise-lora", f"{low}:0")


def test_a_baked_distillation_brings_its_settings():
    run("lora", "bake", "-m", TWO, "--lora", lora("lightx2v"), "-o", "wan")
    assert summary(*WAN_JOB, "-m", "wan") == FOUR_STEPS
    run("lora", "bake", "-m", TWO, "--low-noise-lora", "lightx2v.safetensors", "-o", "half")
    assert "the high-noise expert has none" in refused(*WAN_JOB, "-m", "half")
    run("lora", "bake", "-m", OPTIONS / "other", "--lora", OPTIONS / "distilled.safetensors", "-o", "ltx")
    line = summary(*LTX_JOB, "-m", "ltx", "--upsampler", OPTIONS / "upsampler")
    assert line.startswith("LTX-2.3 dev with the distilled LoRA, 11 steps (8 at half size, 3 at full size), cfg 1")


def test_a_merged_loras_label_is_true_of_it():
    def merged(*inputs):
        Path("both.safetensors").unlink(missing_ok=True)
        run("lora", "merge", *inputs, "-o", "both.safetensors")
        return summary(*WAN_JOB, "-m", TWO, "--lora", "both.safetensors")

    fast, ink = lora("a", **{"modelspec.title": "lightx2v 4steps"}), lora("b", **{"modelspec.title": "ink"})
    assert merged(ink, fast) == FOUR_STEPS
    assert "40 steps" in merged(f"{fast}:0.1", ink)
    assert "lightx2v 4steps" in report("lora", "inspect", "both.safetensors")["adapters"][0]["metadata"].values()
    assert "40 steps" in merged(lora("c", ss_output_name="ink_high_noise"), lora("d", ss_output_name="ink_low_noise"))


def test_a_distillation_whose_settings_are_unknown_needs_them_given():
    job = [*WAN_JOB, "-m", TWO]
    half = [*job, "--low-noise-lora", lora("lightx2v")]
    assert "the high-noise expert has none" in refused(*half, "--steps", 4, "--cfg-scale", 1)
    assert "cfg 3 then 1" in summary(*half, "--steps", 6, "--cfg-scale", 1, "--high-noise-cfg-scale", 3)
    for unsure in ("lightx2v.safetensors:0.2", lora("blue_lightning")):
        assert "Give both --steps and --cfg-scale" in refused(*job, "--lora", unsure)
        assert "20 steps" in summary(*job, "--lora", unsure, "--steps", 20, "--cfg-scale", 4)


def test_marker_tensors_are_harmless(model):
    job = [*WAN_JOB, "--steps", 1]
    expected = latents(*job, "-m", model)
    markers = {"model_type.Wan2_1-T2V-14B": np.zeros(1), "__index_timestep_zero__": np.zeros(0)}
    file = saved("marked", forms.wan_transformer(model / "transformer") | markers)
    assert np.array_equal(latents(*job, "-m", model, LOW, file), expected)
    tensors = forms.weights_of(model / "transformer")
    write_tensors(model / "transformer/diffusion_pytorch_model.safetensors", tensors | markers)
    assert np.array_equal(latents(*job, "-m", model), expected)
    lone = saved("lone", tensors | {"model_type.Wan2_2-T2V-A14B-LOW": np.zeros(0)})
    assert "is the low-noise expert" in refused(*job, "-m", model, LOW, lone)
    assert "no place for" in refused(*job, "-m", model, LOW, saved("more", tensors | {"gate.weight": np.zeros(1)}))


def test_an_ltx_transformer_is_distilled_if_its_own_folder_says_so():
    folder = shutil.copytree(LTX / "distilled", Path("mine"))
    for path in (folder, folder / "transformer"):
        line = summary(*LTX_JOB, "-m", LTX / "dev", LOW, path)
        assert line == "LTX-2.3 distilled, 8 steps, cfg 1, euler, 64x64x1"
    dev = shutil.copytree(LTX / "dev", Path("dev"))
    guest = shutil.copy(next(folder.glob("transformer/*.safetensors")), dev / "transformer/ltx-distilled.safetensors")
    assert summary(*LTX_JOB, "-m", LTX / "distilled", LOW, guest).startswith("LTX-2.3 distilled")
    shutil.rmtree(folder / "scheduler")
    line = summary(*LTX_JOB, "-m", LTX / "dev", LOW, folder.rename("LTX-2.3-Distilled-Diffusers"))
    assert line.endswith("8 steps, cfg 1, euler, 64x64x1; distilled is a guess from a file's name")
    flags = kijai_ltx(LTX / "dev")
    assert "dev is a guess, since" in summary(*LTX_JOB, *flags, LOW, shutil.copy(flags[1], "ltx.safetensors"))


def test_the_dev_models_second_stage_needs_the_distilled_lora():
    job = [*LTX_JOB, "-m", OPTIONS / "other", "--upsampler", OPTIONS / "upsampler"]
    distilled = OPTIONS / "distilled.safetensors"
    for flags in ([], ["--lora", shutil.copy(distilled, "ink.safetensors")]):
        assert "Give the distilled LoRA with --stage-two-lora" in refused(*job, *flags)
    assert "33 steps (30 at half size, 3 at full size), cfg 3" in summary(*job, "--stage-two-lora", distilled)
    result = report(*job, "--lora", f"{distilled}:0.5", "--dry-run")
    assert result["summary"].startswith("LTX-2.3 dev with the distilled LoRA, 11 steps (8 at half size")
    assert result["settings"].items() >= {"cfg_scale": 1, "audio_cfg_scale": 1, "modality_scale": 1}.items()
    assert result["settings"]["sigmas"][-3:] == result["settings"]["stage_two_sigmas"]
