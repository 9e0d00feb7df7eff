import re
import shutil

import pytest
from support import WAN, edit_json, read_header, refused, report, run, write_sparse


def stored_count(folder):
    return sum(len(read_header(path)[0].keys() - {"__metadata__"}) for path in folder.glob("*.safetensors"))


@pytest.fixture
def a14b(tmp_path_factory):
    """The tiny two-expert model with its transformers grown to Wan 14B's size, as sparse files, and no tokenizer."""
    folder = shutil.copytree(WAN / "two_experts", tmp_path_factory.mktemp("model") / "a14b")
    shutil.rmtree(folder / "tokenizer")
    grown = {40: 5120, 6 * 40: 6 * 5120, 72: 13824}
    for expert in (folder / "transformer", folder / "transformer_2"):
        path = expert / "diffusion_pytorch_model.safetensors"
        shapes = {
            re.sub(r"^blocks\.\d+", f"blocks.{layer}", name): [grown.get(size, size) for size in entry["shape"]]
            for name, entry in read_header(path)[0].items()
            if name != "__metadata__"
            for layer in range(40)
        }
        write_sparse(path, shapes)
        edit_json(expert / "config.json", num_attention_heads=40, attention_head_dim=128, ffn_dim=13824, num_layers=40)
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("name", ["t2v_odd_heads", "ti2v", "two_experts", "../ltx2/dev"])
def test_every_tensor_is_accounted_for_and_nothing_is_written(name, tmp_path):
    networks = report("generate", "-m", WAN / name, "--dry-run")["plan"]["networks"]
    counts = {part: network["tensors_used"] + network["tensors_spare"] for part, network in networks.items()}
    parts = {path.parent for path in (WAN / name).glob("*/*.safetensors")}
    assert counts == {part.name: stored_count(part) for part in parts}
    assert f"All {sum(counts.values())} tensors" in run("generate", "-m", WAN / name, "--dry-run").stdout
    assert list(tmp_path.iterdir()) == []


def test_a_full_size_model_is_planned_from_its_headers(a14b):
    result = report("generate", "-m", a14b, "--dry-run", "--type", "bf16")
    wanted = {"width": 1280, "height": 720, "frames": 81, "cfg_scale": 3, "high_noise_cfg_scale": 4}
    assert result["settings"].items() >= wanted.items()
    assert (result["settings"]["steps"], result["settings"]["moe_boundary"]) == (40, 0.875)
    experts = [result["plan"]["networks"][name] for name in ("transformer", "transformer_2")]
    assert experts[0]["weight_bytes"] == pytest.approx(28.6e9, rel=0.02)
    # A pass is 6,523 TFLOP. A step's two passes share their first self-attention, which is 133.
    assert sum(expert["flops"] for expert in experts) == pytest.approx(40 * (2 * 6523e12 - 133e12), rel=0.01)
    assert result["peak_bytes"] < 200e6


def test_a_model_that_does_not_fit_streams_and_a_video_that_does_not_is_refused(a14b):
    shutil.copytree(WAN / "two_experts/tokenizer", a14b / "tokenizer")
    plan = report("generate", "-m", a14b, "--dry-run", "--type", "bf16", "--max-memory", "16G")["plan"]
    assert 14e9 < plan["networks"]["transformer"]["streamed_bytes"] < 28e9
    assert 15 * 2**30 < plan["peak_bytes"] <= 16 * 2**30
    assert "does not fit" in run("generate", "-m", a14b, "--dry-run", "--max-memory", "4G").stdout
    assert "--type bf16" in refused("generate", "-m", a14b, "-p", "rain", "--type", "f32", "--max-memory", "4G")


def test_eight_ranks_take_the_split_that_moves_the_least_and_fits(a14b):
    def planned(memory, *flags):
        command = ["generate", "-m", a14b, "-W", 832, "-H", 480, "--type", "bf16", "--dry-run", "--ranks", 8]
        result = report(*command, "--max-memory", memory, *flags)
        plans = result["plan"]["ranks"]
        assert all(plan["peak_bytes"] <= plan["available_bytes"] for plan in plans)
        traffic = max(sum(network["traffic_bytes"] for network in plan["networks"].values()) for plan in plans)
        return (result["settings"]["guidance_ranks"], result["settings"]["sequence_ranks"]), traffic

    tensor, sequence = (planned("80G", "--sequence-ranks", count)[1] for count in (1, 8))
    assert sequence < tensor / 5
    split, traffic = planned("80G")
    assert split == (2, 4)
    assert traffic < sequence


def test_ti2v_has_its_own_defaults():
    settings = report("generate", "-m", WAN / "ti2v", "--dry-run")["settings"]
    assert settings.items() >= {"width": 1280, "height": 704, "frames": 121, "fps": 24, "steps": 50}.items()
