"""Writes captions as diffusers cleans them, and a tiny spiece.model with the ids that transformers gets from it.

python -m tools.oracles.captions
"""

import html
import io
import json
import random
import re
import shutil
import tempfile
import warnings
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import ftfy
import sentencepiece
from diffusers import PixArtAlphaPipeline
from sentencepiece import sentencepiece_model_pb2
from transformers import AutoTokenizer

from tools.oracles.text import DATA, TEXTS, mixtures, small_charsmap

CAPTIONS = [
    "Good Boy",
    "A close-up of a well-known, state-of-the-art robot_arm",
    "a well-lit two-seater, 16:9, f/1.8 (35mm) [4K] {sharp} a|b c\\d *wow* ~ §3 ©®™ ½ ¡hola! ¿qué? nº·•",
    "a+b %41%20c%C3%A9 100% %zz %E2%82 %ff%C3 %F0%9F%A6%8A %ED%A0%80 %E2%82%41 %E0%80",
    "<PERSON> and <person> by @some_one, mail me@example.com or @é",
    "see https://example.com/a_b?c=d, http:x www.site.org/x-y/ www:/a a.b.it. x.community a.http://b",
    "<b>bold</b> <a href='x>y'>link</a><br/> <!-- a > b --> <script>x<y</script> <style>p</style> 1 < 2 > 0 <3",
    "&amp;amp; &quot;q&quot &lt;i&gt; &eacute; &#233; &#x1F98A; &notit; &nosuch; &copy2 &semi; rock&roll. R&B",
    "猫 a cat ㈱ ㌔ ㇰ ䷀ ねこ 고양이",
    "a – b — c ―― d 〜 e",
    '`a´ «b» “c” ‘d’ ¨ it’s """loud""" \'\' „e‟',
    "192.168.0.1 and 1.2.3 at 12:30 猫",
    "line\\nbreak #1 #123 #1234 #12345 12345 123456 ١٢٣٤٥٦٧",
    "photo.JPG dir/a.png.mp4x PNG images, jpeg image webpage pdf",
    "wait... what . now.here,there 3.5,6 x／y",
    "ab123 abcd123 mp3s 4k60 a1b2c3 1a2b3 h264 3d",
    "worldwide free shipping, Free Download free, click for more click  on it page 12 pages 3",
    "1920x1080 2.5×3.5 4х4 3x 10x10.",
    "title : subtitle , a  :  b",
    '"a quoted caption"',
    "'-dangling ends+,'",
    ";.hidden",
    "(-both ends,) ",
    "ΟΔΥΣΣΕΥΣ Σ ΑΣ. İI ẞ",
    "e\u0301ab123 ab123\u0301 \x1c a‿b123",
]


def clean(text: str) -> str:
    """MAGI-1's cleaning differs from PixArt's in one step: it strips the text after unescaping it."""
    stripping = SimpleNamespace(unescape=lambda escaped: html.unescape(escaped).strip())
    with mock.patch(f"{PixArtAlphaPipeline.__module__}.html", stripping):
        for _ in range(2):
            text = PixArtAlphaPipeline._clean_caption(PixArtAlphaPipeline, text)
    return text


def is_settled(text: str) -> bool:
    """Python's versions disagree about markup that is left open, and wrongly decoded text is not repaired."""
    open_markup = re.search(r"<[a-zA-Z/!?][^>]*($|<|=[^>]*$)|&#(?!\d+;|x[\dA-F]+;)", text)
    return not open_markup and ftfy.fix_encoding(text.lower()) == text.lower()


def mixed_captions(count: int) -> list[str]:
    rng = random.Random(0)
    words = " ".join(CAPTIONS + TEXTS[:-1]).split(" ")
    mixed = (
        "".join(rng.choice(words) + rng.choice(["", " ", " "]) for _ in range(rng.randint(1, 8))) for _ in range(count)
    )
    return [text for text in mixed if is_settled(text)]


def small_spiece() -> bytes:
    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS[2:4] + TEXTS[8:9] + TEXTS[-3:] + CAPTIONS[:2]),
        model_writer=written,
        vocab_size=100,
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
        control_symbols=["<b>"],
        user_defined_symbols=["fox"],
        normalization_rule_name="identity",
        minloglevel=2,
    )
    model = sentencepiece_model_pb2.ModelProto.FromString(written.getvalue())
    model.normalizer_spec.precompiled_charsmap = small_charsmap()
    model.normalizer_spec.ClearField("normalization_rule_tsv")
    return bytes(model.SerializeToString())


def spiece_configs() -> dict[str, dict[str, Any]]:
    """The files beside the model, as several versions of transformers have saved them."""
    t5 = {"tokenizer_class": "T5Tokenizer"}
    listed = {"content": "camera", "lstrip": True, "rstrip": False, "normalized": False, "special": False}
    return {
        "bare": {"tokenizer_config.json": t5},
        "listing": {"tokenizer_config.json": t5 | {"extra_ids": 13, "additional_special_tokens": ["<extra_id_0>"]}},
        "earlier": {
            "tokenizer_config.json": t5 | {"extra_ids": 13},
            "special_tokens_map.json": {"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"},
            "added_tokens.json": {"snow": 114, "ﬁne": 113},
        },
        "later": {
            "tokenizer_config.json": t5
            | {"extra_ids": 0, "added_tokens_decoder": {"100": listed}, "additional_special_tokens": ["hills"]}
        },
    }


def spiece_ids(model: Path, files: dict[str, Any], texts: list[str]) -> list[list[int]]:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(model, folder)
        for name, contents in files.items():
            (Path(folder) / name).write_text(json.dumps(contents))
        return list(AutoTokenizer.from_pretrained(folder)(texts, truncation=True, max_length=64).input_ids)


def write(name: str, contents: dict[str, Any]) -> None:
    (DATA / name).write_text(json.dumps(contents, separators=(",", ":")) + "\n")


def main() -> None:
    warnings.simplefilter("ignore")  # BeautifulSoup remarks on text that looks like an address
    captions = CAPTIONS + [text for text in TEXTS[:-1] if is_settled(text)] + mixed_captions(200)
    write("captions.json", {caption: clean(caption) for caption in captions})

    model = DATA / "tokenizers/spiece/spiece.model"
    model.parent.mkdir(exist_ok=True)
    model.write_bytes(small_spiece())
    texts = [*TEXTS, "a<b>fox", *mixtures(30)]
    cases = {
        name: {"files": {n: json.dumps(c) for n, c in files.items()}, "ids": spiece_ids(model, files, texts)}
        for name, files in spiece_configs().items()
    }
    write("spiece.json", {"texts": texts, "cases": cases})


if __name__ == "__main__":
    main()
