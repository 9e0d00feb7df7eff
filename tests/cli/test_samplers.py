"""Samplers and schedules. tests/cases/samplers has ComfyUI's own results for Wan."""

import numpy as np
import pytest
from support import FOX, LTX, MAGI, WAN, made, refused, relative_error, report, run, write_tensors

SAMPLERS = ["unipc", "euler", "euler_a", "lcm", "res_multistep", "dpm++2m"]
TINY_WAN = ["generate", "-m", WAN / "t2v", *FOX, "--type", "f32", "--no-decode"]
TINY_LTX = ["generate", "-m", LTX / "distilled", "-p", "rain", "-W", 64, "-H", 64, "--video-frames", 25]
TINY_LTX += ["--type", "f32", "--no-decode"]
IMAGE = LTX.parent / "ltx2_images/first.png"
LEVELS = [1, 0.8, 0.45, 0.2]


def joined(tensors):
    return np.concatenate([tensors["latents"].ravel(), tensors["audio_latents"].ravel()]).astype(float)


def listed(levels):
    return ["--sigmas", ",".join(map(str, levels))]


class Ltx:
    """The tiny LTX as a function of one flat sample, which holds the video and then the audio."""

    def __init__(self):
        self.shapes = {name: values.shape for name, values in made(*TINY_LTX, *listed([1])).items()}

    def noise(self, seed):
        # A step of next to no length leaves the noise as it was drawn.
        return joined(made(*TINY_LTX, "-s", seed, *listed([1e-9])))

    def clean(self, x, sigma):
        video, sound = np.split(x, [np.prod(self.shapes["latents"])])
        sample = {"noise": video.reshape(self.shapes["latents"])}
        write_tensors("x.safetensors", sample | {"audio_noise": sound.reshape(self.shapes["audio_latents"])})
        return joined(made(*TINY_LTX, "--inputs", "x.safetensors", *listed([sigma])))


@pytest.mark.parametrize(
    ("name", "weight"), [("res_multistep", lambda h, r: h - 1 + r), ("dpm++2m", lambda h, r: h * (1 - r) / 2)]
)
def test_ltx_follows_the_multistep_formulas(name, weight):
    model = Ltx()
    x, before = model.noise(5), None
    for sigma, lower in zip(LEVELS, LEVELS[1:], strict=False):
        clean, r = model.clean(x, sigma), lower / sigma
        h = -np.log(r)
        x = r * x + (1 - r) * clean + (weight(h, r) * (clean - before[0]) / before[1] if before else 0)
        before = clean, h
    actual = joined(made(*TINY_LTX, "-s", 5, "--sampling-method", name, *listed(LEVELS)))
    assert relative_error(actual, model.clean(x, LEVELS[-1])) < 1e-5


@pytest.mark.parametrize(("flags", "down"), [(["lcm"], 0), (["euler_a"], 0.25), (["euler_a", "--eta", 0.5], 0.375)])
def test_ltx_draws_fresh_noise_for_the_video_and_the_audio_from_the_next_seed(flags, down):
    model = Ltx()
    x, signal = model.noise(5), 0.5 / (1 - down)
    x = signal * (down * x + (1 - down) * model.clean(x, 1)) + np.sqrt(0.25 - (signal * down) ** 2) * model.noise(6)
    actual = joined(made(*TINY_LTX, "-s", 5, "--sampling-method", *flags, *listed([1, 0.5])))
    assert relative_error(actual, model.clean(x, 0.5)) < 1e-5


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize(
    "job",
    [
        TINY_LTX,
        [*TINY_WAN, "-m", WAN / "ti2v", "--t5xxl", WAN / "t2v/text_encoder", "--tokenizer", WAN / "t2v/tokenizer"],
    ],
    ids=["ltx", "ti2v"],
)
def test_every_sampler_ends_on_the_image_that_is_held(job, name):
    command = [*job, "-i", IMAGE]
    held = made(*command, "--sampling-method", "euler", *listed([1]))["latents"]
    latents = made(*command, "--sampling-method", name, *listed(LEVELS))["latents"]
    assert np.array_equal(latents[:, :, 0], held[:, :, 0])
    assert not np.allclose(latents[:, :, 1], held[:, :, 1])


def test_ranks_draw_the_same_fresh_noise():
    command = [*TINY_LTX, "--sampling-method", "euler_a", "--cfg-scale", 3, *listed(LEVELS)]
    assert relative_error(joined(made(*command, ranks=2)), joined(made(*command))) < 1e-4


@pytest.mark.parametrize("job", [TINY_WAN, TINY_LTX], ids=["wan", "ltx"])
@pytest.mark.parametrize(
    ("flags", "levels"),
    [
        (["simple", "--flow-shift", 3], [1, 0.9, 0.75, 0.5]),
        (["linear_quadratic"], [1, 0.9875, 0.975, 0.725]),
        (["beta", "--flow-shift", 1], [1, 0.824, 0.501, 0.177]),
    ],
)
def test_a_scheduler_gives_its_levels(job, flags, levels):
    euler = [*job, "--sampling-method", "euler", "--steps", 4]
    expected = made(*euler, *listed(levels))["latents"]
    assert relative_error(made(*euler, "--scheduler", *flags)["latents"], expected) < 1e-5


def test_betas_repeated_levels_are_dropped_and_the_settings_repeat_the_run():
    command = [*TINY_WAN, "--dry-run", "--scheduler", "beta", "--steps", 400]
    settings = report(*command)["settings"]
    assert len(set(settings["sigmas"])) == len(settings["sigmas"]) == settings["steps"] < 400
    assert f"only {settings['steps']} steps" in run(*command).stderr


def test_comfyuis_names_are_recorded_as_the_main_ones():
    settings = report(*TINY_WAN, "--dry-run", "--sampling-method", "euler_ancestral", "--scheduler", "normal")[
        "settings"
    ]
    assert settings.items() >= {"sampling_method": "euler_a", "scheduler": "normal", "eta": 1}.items()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--eta", 0.5], "--eta is ignored"),
        (["--scheduler", "beta", *listed([1, 0.5])], "--scheduler is ignored"),
        (["--scheduler", "linear_quadratic", "--flow-shift", 8], "--flow-shift is ignored"),
    ],
)
def test_a_setting_with_no_effect_gets_a_note(flags, words):
    assert words in run(*TINY_WAN, "--dry-run", *flags).stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--scheduler", "karras"], "Use simple, normal"),
        (["--sampling-method", "euler_a", "--eta", -1], "--eta is -1"),
        (["-m", "demo-causal", "--scheduler", "beta"], "Leave out --scheduler"),
        (["-m", MAGI / "distill", "--eta", 1], "--eta is for Wan, LTX or MiniMax-H3"),
    ],
)
def test_what_cannot_work_is_refused(flags, words):
    assert words in refused("generate", "-p", "rain", *flags)
