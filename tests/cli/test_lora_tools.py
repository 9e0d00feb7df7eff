import json
import resource
from pathlib import Path

import numpy as np
import pytest
from adapters import KINDS, write_adapter
from support import ROOT, WAN, read_header, read_tensors, refused, relative_error, report, run, write_raw, write_tensors

SHAPES = {"a.to_out.0.weight": (12, 8), "a.to_out.0.bias": (12,), "conv_in.weight": (6, 4, 3, 3), "norm.weight": (6,)}
PAIR = {"a.to_out.0.lora_A.weight": np.ones((2, 8)), "a.to_out.0.lora_B.weight": np.ones((12, 2))}


@pytest.fixture
def base():
    rng = np.random.default_rng(9)
    write_tensors("base", {name: rng.normal(size=shape) for name, shape in SHAPES.items()}, {"note": "kept"})
    return read_tensors("base")


def baked(*loras, model="base"):
    run("lora", "bake", "-m", model, *(f"--lora={lora}" for lora in loras), "-o", "baked.safetensors")
    return read_tensors("baked.safetensors")


def assert_changed_alike(got, expected, base, tolerance=1e-5):
    assert got.keys() == expected.keys()
    for name in expected:
        if np.array_equal(expected[name], base[name]):
            assert np.array_equal(got[name], base[name]), name
        else:
            assert relative_error(got[name], expected[name], base[name]) < tolerance, name


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_bakes_merges_and_converts_to_the_same_weights(kind, base):
    plain, other = write_adapter("plain", "lora", base, 1, "lora_unet_"), write_adapter("other", kind, base, 2)
    expected = other(plain(base, 0.7), -0.6)
    assert_changed_alike(baked("plain:0.7", "other:-0.6"), expected, base)

    merge = ["lora", "merge", "plain:0.7", "other:-0.6", "--save_dtype", "fp32", "-o", "merged"]
    if kind.startswith(("dora", "set")):
        assert "-m" in refused(*merge)
        merge += ["-m", "base"]
    run(*merge)
    assert_changed_alike(baked("merged"), expected, base)

    in_peft = kind in ("lora", "mid", "dora_rows")
    for dialect in ("comfy", "kohya", "diffusers", "peft"):
        convert = ["lora", "convert", "other", "--to", dialect, "-o", dialect]
        if dialect in ("comfy", "kohya") or in_peft:
            run(*convert)
            assert_changed_alike(baked(f"{dialect}:0.5"), other(base, 0.5), base)
        else:
            assert "comfy or kohya" in refused(*convert)


@pytest.mark.parametrize("kind", ["lora", "loha", "lokr", "dora_rows", "diff"])
def test_a_fused_qkv_adapter_is_cut_for_a_split_model_and_the_reverse(kind):
    fused = {"attn.qkv.weight": np.random.default_rng(0).normal(size=(12, 4)).astype(np.float32)}

    def split(weights):
        return dict(zip([f"attn.to_{x}.weight" for x in "qkv"], np.split(weights["attn.qkv.weight"], 3), strict=True))

    write_tensors("fused", fused)
    write_tensors("split", split(fused))
    on_fused, on_split = write_adapter("qkv", kind, fused), write_adapter("q_k_v", kind, split(fused))
    for adapter, model, expected in [
        ("qkv", "split", split(on_fused(fused))),
        ("q_k_v", "fused", on_split(split(fused))),
    ]:
        run("lora", "convert", adapter, "--to", "comfy", "-m", model, "-o", "converted")
        for name in (adapter, "converted"):
            got = baked(name, model=model)
            assert_changed_alike(got if model == "split" else split(got), expected, split(fused))


def test_merge_rank_is_the_truncated_svd_and_prints_its_error(base):
    total = write_adapter("b", "lora", base, 2)(write_adapter("a", "lora", base, 1)(base), 0.5)
    last_line = run(
        "lora", "merge", "a", "b:0.5", "--rank", "2", "--save_dtype", "fp32", "-o", "merged"
    ).stdout.splitlines()[-1]
    got, kept, lost = baked("merged"), 0, 0
    for name in ("a.to_out.0.weight", "conv_in.weight"):
        u, s, v = np.linalg.svd((total[name] - base[name]).reshape(len(base[name]), -1), full_matrices=False)
        assert relative_error(got[name] - base[name], (u[:, :2] * s[:2] @ v[:2]).reshape(base[name].shape)) < 1e-4
        kept, lost = kept + (s[:2] ** 2).sum(), lost + (s[2:] ** 2).sum()
    assert json.loads(last_line)["relative_error"] == pytest.approx((lost / (kept + lost)) ** 0.5, rel=1e-4)
    assert read_tensors("merged")["diffusion_model.conv_in.lora_down.weight"].shape == (2, 4, 3, 3)


def test_merge_takes_ai_toolkits_command_line(base):
    kept = {"version": "1", "format": "pt", "ss_base_model_version": "wan", "software": "{}"}
    apply = write_adapter("a:b", "lora", base, metadata=kept | {"ss_network_alpha": "8"})
    loras = json.dumps([{"path": "a:b", "strength": 0.8}, {"path": "a:b"}])
    done = run("lora", "merge", "--loras", loras, "--output", "out", "--device", "cuda")
    wanted = {"ok": True, "output": "out", "num_loras": 2, "num_keys": 6, "save_dtype": "bfloat16", "device": "cuda"}
    assert json.loads(done.stdout.splitlines()[-1]) == wanted
    header = read_header("out")[0]
    assert header.pop("__metadata__") == kept
    assert {name.endswith("alpha"): entry["dtype"] for name, entry in header.items()} == {True: "F32", False: "BF16"}
    assert_changed_alike(baked("out"), apply(base, 1.8), base, 0.01)


@pytest.mark.parametrize(
    ("first", "second", "key"),
    [
        ("a.processor.to_out_lora.{down}.weight", None, "a.processor.to_out_lora.down.weight"),
        ("a.processor.to_out_lora.{down}.weight", "x.lora_{A}.weight", "diffusion_model.x.lora_A.weight"),
        (
            "transformer.a.to_out.0.lora_{A}.weight",
            "lora_unet_a_to_out_0.lora_{down}.weight",
            "transformer.a.to_out.0.lora_A.weight",
        ),
        (
            "transformer.a.to_out.0.lora_{A}.weight",
            "lora_unet_x_y.lora_{down}.weight",
            "lora_unet_x_y.lora_down.weight",
        ),
        ("lora_unet_x.lora_{down}.weight", "lora_te1_text_y.lora_{down}.weight", "lora_te1_text_y.lora_down.weight"),
    ],
)
def test_merge_keeps_the_first_dialect_that_can_hold_the_result(first, second, key):
    names = [pattern for pattern in (first, second) if pattern]
    for i, pattern in enumerate(names):
        write_tensors(
            str(i),
            {pattern.format(down="down", A="A"): np.ones((2, 8)), pattern.format(down="up", A="B"): np.ones((12, 2))},
        )
    run("lora", "merge", *range(len(names)), "-o", "merged")
    assert key in read_tensors("merged")


def test_convert_keeps_the_down_factor_and_the_type_and_needs_a_model_for_dots(base):
    halves = {
        f"lora_unet_a_to_out_0.lora_{x}.weight": np.full(s, 0.1, "<f2") for x, s in [("down", (2, 8)), ("up", (12, 2))]
    }
    write_raw(
        "kohya",
        {name: ("F16", values) for name, values in halves.items()}
        | {"lora_unet_a_to_out_0.alpha": ("I64", np.int64(4))},
    )
    assert "-m" in refused("lora", "convert", "kohya", "--to", "comfy", "-o", "comfy")
    run("lora", "convert", "kohya", "--to", "comfy", "-m", "base", "-o", "comfy")
    stem, tensors = "diffusion_model.a.to_out.0", read_tensors("comfy")
    assert read_header("comfy")[0][f"{stem}.lora_B.weight"]["dtype"] == "F16"
    assert {name: np.unique(values).item() for name, values in tensors.items()} == {
        f"{stem}.alpha": 2,
        f"{stem}.lora_A.weight": float(np.float16(0.1)),
        f"{stem}.lora_B.weight": 2 * float(np.float16(0.1)),
    }


def test_the_first_alpha_pattern_in_the_files_order_wins(base):
    Path("peft").mkdir()
    write_tensors("peft/adapter_model.safetensors", {f"base_model.model.{name}": t for name, t in PAIR.items()})
    Path("peft/adapter_config.json").write_text(json.dumps({"lora_alpha": 1, "alpha_pattern": {"to_.*": 6, "0": 8}}))
    for name in ("peft", "peft/adapter_model.safetensors"):
        assert report("lora", "inspect", name)["adapters"][0]["scales"] == [3]
    for broken in ("{", '{"alpha_pattern": {"(": 1}}', '{"lora_alpha": "x"}'):
        Path("peft/adapter_config.json").write_text(broken)
        assert "broken adapter_config.json" in refused("lora", "inspect", "peft")


def test_bake_keeps_names_types_metadata_and_untouched_bits():
    odd = np.array([0x7FC1, 0x8000, 0xFFFF], "<u2")  # NaN payloads and a negative zero
    ones = {"F16": np.ones((12, 8), "<f2"), "F64": np.ones((12, 8))}
    write_tensors("pair", PAIR)
    for dtype, three in {"F16": np.float16(3), "F64": np.float64(3)}.items():
        write_raw(
            "base",
            {"odd": ("BF16", odd), "a.to_out.0.weight": (dtype, ones[dtype]), "ids": ("I64", np.arange(3))},
            {"k": "v"},
        )
        run("lora", "bake", "-m", "base", "--lora", "pair", "-o", "out")
        header, data = read_header("out")
        assert header == read_header("base")[0]
        assert data == odd.tobytes() + three.tobytes() * 96 + np.arange(3).tobytes()
        run("lora", "bake", "-m", "base", "--lora", "pair:0", "-o", "out")
        assert read_header("out") == read_header("base")


def test_bake_refuses_what_would_overflow():
    write_tensors("pair", PAIR)
    write_raw("half", {"a.to_out.0.weight": ("F16", np.ones((12, 8), "<f2"))})
    assert "infinity in f16" in refused("lora", "bake", "-m", "half", "--lora", "pair:1e5", "-o", "out")


def test_a_tensor_of_many_chunks_bakes_whole():
    base = {"big.weight": np.random.default_rng(0).normal(size=(1100, 2000)).astype(np.float32)}
    write_tensors("base", base)
    apply = write_adapter("adapter", "lora", base)
    assert_changed_alike(baked("adapter"), apply(base), base)
    # A failure in one chunk must stop the threads of the others.
    base["big.weight"][300, 0] = np.inf
    write_tensors("base", base)
    assert "infinity" in refused("lora", "bake", "-m", "base", "--lora", "adapter:100", "-t", "3", "-o", "out")


def test_shards_bake_to_shards_or_to_one_file():
    shards, lora = WAN / "t2v_odd_heads/transformer", ROOT / "tests/cases/wan_lora/first.safetensors"
    whole = baked(lora, model=shards / "diffusion_pytorch_model.safetensors.index.json")
    run("lora", "bake", "-m", shards, "--lora", lora, "-o", "folder")
    assert {path.name for path in Path("folder").iterdir()} == {path.name for path in shards.iterdir()}
    parts = {name: t for path in Path("folder").glob("*.safetensors") for name, t in read_tensors(path).items()}
    assert parts.keys() == whole.keys()
    assert all(np.array_equal(parts[name], whole[name]) for name in whole)
    assert "already exists" in refused("lora", "bake", "-m", shards, "--lora", lora, "-o", "folder")


def test_extract_factors_matrices_and_keeps_the_rest_whole(base):
    tuned = write_adapter("adapter", "lora", base)(base) | {"norm.weight": base["norm.weight"] + 1}
    write_tensors("tuned", tuned)
    command = ["lora", "extract", "--base", "base", "--rank", "3", "-o", "out", "--tuned"]
    assert "relative error" in run(*command, "tuned").stdout
    assert_changed_alike(baked("out"), tuned, base, 1e-4)
    assert not any("bias" in key or "diff_b" in key for key in read_tensors("out"))
    assert "nothing to extract" in refused(*command, "base")
    write_tensors("tuned", tuned | {"norm.weight": np.ones(7)})
    assert "[7]" in refused(*command, "tuned")


def test_inspect_and_check(base):
    write_adapter("adapter", "loha", base, prefix="lycoris_")
    (about,) = report("lora", "inspect", "adapter")["adapters"]
    assert about.items() >= {"dialect": "kohya", "kinds": {"LoHa": 2}, "ranks": [3]}.items()
    assert "2 LoHa" in run("lora", "inspect", "adapter", "-v").stdout
    assert report("lora", "check", "adapter", "-m", "base")["weights"] == ["a.to_out.0.weight", "conv_in.weight"]
    write_tensors("extra", PAIR | {"a.mystery": np.ones(1), "bundle_emb.x": np.ones(1)})
    result = json.loads(run("lora", "check", "extra", "-m", "base", "--json", status=2).stdout)
    assert result.items() >= {"ok": False, "unmatched": ["a.mystery"], "skipped": ["bundle_emb.x"]}.items()


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        (PAIR | {"a.to_out.0.lora_B.weight": np.ones((12, 3))}, ["a.to_out.0", "different ranks"]),
        (PAIR | {"a.to_out.0.alpha": np.inf}, ["a.to_out.0", "NaN or infinity"]),
        (PAIR | {"a.to_out.0.alpha": np.ones(2)}, ["a.to_out.0", "alpha"]),
        (PAIR | {"a.to_out.0.dora_scale": np.ones(5)}, ["a.to_out.0", "[5]"]),
        (PAIR | {"a.to_out.0.lora_A.style.weight": np.ones((2, 8))}, ["a.to_out.0", "same part"]),
        (PAIR | {"a.to_out.0.reshape_weight": np.array([12, 4])}, ["[12, 4]", "[12, 8]"]),
        (PAIR | {"x.alpha": 1, "x.hada_w1_a": np.ones((2, 2))}, ["'x'", "missing a factor"]),
        (PAIR | {"x.a1.weight": np.ones((2, 2))}, ["unsupported", "GLoRA"]),
        ({"x.ia3_l": np.ones(2)}, ["IA3"]),
        ({"mlp.up.weight": np.ones((2, 2)), "head.weight": np.ones(2)}, ["checkpoint"]),
        ({"to_out.0.diff": np.ones((12, 8))}, ["no name matches"]),
        ({"a.to_out.0.diff": np.ones((8, 12))}, ["[8, 12]", "[12, 8]"]),
    ],
)
def test_a_bad_adapter_is_named_with_its_cause(tensors, words, base):
    write_tensors("bad.lora", tensors)
    message = refused("lora", "bake", "-m", "base", "--lora", "bad.lora", "--allow-unmatched", "-o", "out")
    assert [word for word in ["bad.lora", *words] if word not in message] == []


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("merge pair:0,8 -o out", "'0,8' is not a number"),
        ("merge pair:nan -o out", "not a number"),
        ("merge pair:1/0.5 -o out", "each step"),
        ("merge pair wider -o out", "[12, 9]"),
        ("merge pair:1e6 --save_dtype fp16 -o out", "overflow"),
        ("merge pair --rank 0 -o out", "--rank"),
        ("merge pair --save_dtype int8 -o out", "--save_dtype"),
        ("merge -o out", "at least one"),
        ('merge --loras [{"strength":1}] -o out', "path' is missing"),
        ("merge pair -o pair", "one of the inputs"),
        ("convert pair --to comfy -m base -o base", "one of the inputs"),
        ("convert pair --to a1111 -o out", "comfy, kohya"),
        ("convert pair --to peft -o .", "already exists"),
        ("bake -m base --lora pair -o base", "one of the inputs"),
        ("bake -m base --lora pair -o pair", "one of the inputs"),
        ("bake -m base --lora missing:0.5 -o out", "missing: no such file"),
        ("extract --base base --tuned base --rank 2 -o base", "one of the inputs"),
    ],
)
def test_bad_arguments(command, words, base):
    write_tensors("pair", PAIR)
    write_tensors("wider", PAIR | {"a.to_out.0.lora_A.weight": np.ones((2, 9))})
    assert words in refused("lora", *command.split())


@pytest.mark.parametrize("command", ["bake -m base --lora pair", "merge pair", "convert pair --to peft"])
def test_a_failed_write_leaves_nothing(command, base):
    write_tensors("pair", PAIR)
    run(
        "lora",
        *command.split(),
        "-o",
        "out",
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200)),
    )
    assert sorted(path.name for path in Path.cwd().iterdir()) == ["base", "pair"]


def write_peft(folder, tensors, **config):
    Path(folder).mkdir()
    write_tensors(f"{folder}/adapter_model.safetensors", {f"base_model.model.{name}": t for name, t in tensors.items()})
    Path(folder, "adapter_config.json").write_text(json.dumps({"lora_alpha": 3, **config}))


def random_pair(layer, out, inputs, seed=0):
    rng = np.random.default_rng(seed)
    return {f"{layer}.lora_A.weight": rng.normal(size=(2, inputs)), f"{layer}.lora_B.weight": rng.normal(size=(out, 2))}


def assert_same_bake(result, *inputs, model="base"):
    assert_changed_alike(baked(result, model=model), baked(*inputs, model=model), read_tensors(model))


def test_transposed_and_ordinary_layers_merge_into_a_peft_folder():
    write_tensors("base", {"a.weight": np.ones((4, 4)), "b.weight": np.ones((4, 4))})
    write_peft("transposed", random_pair("a", 4, 4), fan_in_fan_out=True)
    write_tensors("plain", random_pair("b", 4, 4, 1))
    for output, inputs in {"both": ["transposed", "plain"], "alone": ["transposed"]}.items():
        run("lora", "merge", *inputs, "--save_dtype", "fp32", "-o", output)
        assert json.loads(Path(output, "adapter_config.json").read_text())["fan_in_fan_out"] == (output == "alone")
        assert_same_bake(output, *inputs)
    run("lora", "merge", "transposed", "-o", "file.sft")
    assert Path("file.sft").is_file()


def test_a_bias_on_the_up_factor_stays_in_peft(base):
    write_peft("biased", random_pair("a.to_out.0", 12, 8) | {"a.to_out.0.lora_B.bias": np.ones(12)})
    run("lora", "convert", "biased", "--to", "peft", "-o", "out/")
    assert json.loads(Path("out/adapter_config.json").read_text())["lora_bias"]
    assert_same_bake("out", "biased")


def test_a_table_or_bias_named_in_full_keeps_its_target():
    model = ROOT / "tests/cases/lora/weights/wan.safetensors"
    write_tensors(
        "new", {"blocks.0.modulation.set_weight": np.ones((1, 6, 12)), "head.head.bias.set_weight": np.ones(16)}
    )
    for command in (["merge", "--save_dtype", "fp32"], ["convert", "--to", "kohya"]):
        run("lora", *command, "new", "-m", model, "-o", "out")
        assert_same_bake("out", "new", model=model)


def test_convert_drops_the_checkpoints_prefix_and_any_processor():
    write_tensors("base", {"transformer.at.add_k_proj.weight": np.ones((4, 4))})
    write_tensors("old", random_pair("at.processor.add_k_proj", 4, 4))
    run("lora", "convert", "old", "--to", "diffusers", "-m", "base", "-o", "out")
    assert "transformer.at.add_k_proj.lora_A.weight" in read_tensors("out")


def test_convert_keeps_a_locons_factors(base):
    write_adapter("locon", "mid", base)
    run("lora", "convert", "locon", "--to", "kohya", "-o", "out")
    for part in ("lora_down", "lora_mid"):
        before = read_tensors("locon")[f"diffusion_model.conv_in.{part}.weight"]
        assert np.array_equal(read_tensors("out")[f"lora_unet_conv_in.{part}.weight"], before)


def test_dora_over_a_flattened_convolutions_inputs(base):
    write_tensors("dora", random_pair("conv_in", 6, 36) | {"conv_in.dora_scale": np.ones((1, 4, 1, 1))})
    run("lora", "convert", "dora", "--to", "comfy", "-o", "out")
    assert_same_bake("out", "dora")
    write_tensors("dora", random_pair("conv_in", 6, 36) | {"conv_in.dora_scale": np.ones((1, 2, 1, 1))})
    assert "[6, 4, 3, 3]" in refused("lora", "check", "dora", "-m", "base")


def test_dora_is_merged_against_the_values_of_scaled_fp8():
    write_raw("fp8", {"a.weight": ("F8_E4M3", np.full((4, 4), 0x38, "u1")), "a.scale_weight": ("F32", np.float32(2))})
    write_tensors("dora", random_pair("a", 4, 4) | {"a.dora_scale": np.ones(4)})
    write_tensors("base", {"a.weight": np.full((4, 4), 2)})
    run("lora", "merge", "dora", "-m", "fp8", "--save_dtype", "fp32", "-o", "out")
    assert_same_bake("out", "dora")


def test_a_rank_limit_covers_a_matrixs_whole_delta(base):
    write_tensors("whole", {"a.to_out.0.diff": np.eye(12, 8), "norm.diff": np.ones(6)})
    run("lora", "merge", "whole", "--rank", "1", "-o", "out")
    assert np.linalg.matrix_rank(baked("out")["a.to_out.0.weight"] - base["a.to_out.0.weight"], 1e-4) == 1


def test_a_wrong_shape_is_reported_before_another_files_unmatched_layers(base):
    write_tensors("extra", PAIR | {"x.alpha": 1, "x.mystery": np.ones(2)})
    write_tensors("wide", random_pair("a.to_out.0", 12, 9))
    assert "[12, 9]" in refused("lora", "bake", "-m", "base", "--lora", "extra", "--lora", "wide", "-o", "out")
    assert "x.alpha" in run("lora", "check", "extra", "-m", "base", "--allow-unmatched").stderr


def test_reshape_weight_merges_without_a_model(base):
    write_tensors("wider", random_pair("conv_in", 6, 45) | {"conv_in.reshape_weight": np.array([6, 5, 3, 3])})
    run("lora", "merge", "wider", "--save_dtype", "fp32", "-o", "out")
    assert relative_error(baked("out")["conv_in.weight"], baked("wider")["conv_in.weight"]) < 1e-6
    write_tensors("wrong", random_pair("conv_in", 6, 45) | {"conv_in.reshape_weight": np.array([6])})
    assert "reshape_weight" in refused("lora", "merge", "wrong", "-o", "out")
