"""Counts how much of the use of ComfyUI's local video templates the presets cover, and prints the manual's table.

    pip download --no-deps comfyui-workflow-templates-json
    python tools/template_uses.py comfyui_workflow_templates_json-*.whl

It fails if a preset names a file that its templates don't.
"""

import json
import re
import sys
import zipfile
from pathlib import Path
from typing import Any

PRESETS = Path(__file__).resolve().parent.parent / "presets"
FOLDER = "comfyui_workflow_templates_json/templates"
FEWEST_USES_SHOWN = 90
# The preset runs the video model, and the user must make an input that the template makes with another network or tool.
LEFT_TO_THE_USER = {
    "video_wan_vace_inpainting": "the mask",
    "video_wan_vace_14B_v2v": "the clip of edges",
    "video_ltx2_3_ic_lora": "the clip of depth",
}
REMARKS = dict.fromkeys(["video_ltx2_3_t2v", "video_ltx2_3_ia2v"], ", without the prompt enhancer")
REASONS = {
    "animate|scail2|bernini|s2v|fun_control|hunyuan": "Mutoscope doesn't run this model",
    "^utility": "it is a tool with another kind of model",
    "multiframe": "MiniMax-H3 takes no keyframes between its first and last frame here",
    "id_lora": "LTX takes no reference sound here",
    "ingredients": "the template first turns a sheet of images into a clip",
}


def resolved(name: str) -> dict[str, Any]:
    preset: dict[str, Any] = json.loads((PRESETS / f"{name}.json").read_text())
    return (resolved(preset["base"]) | {"templates": []} if "base" in preset else {}) | preset


def check_addresses(name: str, graphs: str) -> None:
    for repository, path in re.findall(r'"([^/"]+/[^/"]+)/([^"]+\.safetensors)"', json.dumps(resolved(name))):
        if f"/{repository}/resolve/main/{path}" not in graphs:
            sys.exit(f"{name}: no template of its own names {repository}/{path}")


def templates_of(name: str) -> list[str]:
    """A variant with no template of its own is its base's template with a switch turned on."""
    preset = resolved(name)
    return preset.get("templates") or (templates_of(preset["base"]) if "base" in preset else [])


def verdict(template: str, preset: str | None) -> str:
    if preset is None:
        return "no: " + next(
            (why for pattern, why in REASONS.items() if re.search(pattern, template)), "not yet looked at"
        )
    if template in LEFT_TO_THE_USER:
        return f"`{preset}`, if you make {LEFT_TO_THE_USER[template]}"
    return f"`{preset}`{REMARKS.get(template, '')}"


def main(wheel: str) -> None:
    package = zipfile.ZipFile(wheel)
    names = [path.stem for path in PRESETS.glob("*.json")]
    for name in names:
        check_addresses(name, "".join(package.read(f"{FOLDER}/{one}.json").decode() for one in templates_of(name)))
    presets = {template: name for name in names for template in resolved(name).get("templates", [])}
    local = [
        (template.get("usage", 0), template["name"], category["title"])
        for category in json.loads(package.read(f"{FOLDER}/index.json"))
        for template in category["templates"]
        if category["type"] == "video" and template.get("openSource", True) and not template["name"].startswith("api_")
    ]
    total = sum(uses for uses, _, _ in local)
    shown = [row for row in sorted(local, reverse=True) if row[0] >= FEWEST_USES_SHOWN or row[1] in presets]
    print("| template | share of uses | preset |\n| --- | --- | --- |")
    for uses, template, _ in shown:
        print(f"| {template} | {uses / total:.2%} | {verdict(template, presets.get(template))} |")
    print(f"| {len(local) - len(shown)} others | {1 - sum(uses for uses, _, _ in shown) / total:.2%} | none |\n")
    for categories in (["Video"], ["Video", "Video Tools"]):
        counted = {template: uses for uses, template, category in local if category in categories}
        whole = sum(counted.values())
        covered = sum(counted[template] for template in presets)
        unaided = covered - sum(counted[template] for template in LEFT_TO_THE_USER)
        shares = f"{unaided / whole:.1%} covered, or {covered / whole:.1%} with inputs that the user makes"
        print(f"{' and '.join(categories)}: {len(counted)} templates, {whole} uses, {shares}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
