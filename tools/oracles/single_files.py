"""Records a tiny SentencePiece BPE model like Gemma's with its ids, and checks tests/cli/forms.py against diffusers.

python -m tools.oracles.single_files
"""

import importlib
import io
import json
import sys
from pathlib import Path

import sentencepiece
from diffusers.loaders import single_file_utils as converters

from tools.oracles.text import DATA, TEXTS

WAN = Path("tests/cases/wan/t2v")
LTX = Path("tests/cases/ltx2/dev")


def record_bpe() -> None:
    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([text for text in TEXTS if text.isascii()] + ["aaaa aaa banana bandana"] * 9),
        model_writer=written,
        model_type="bpe",
        vocab_size=450,
        byte_fallback=True,
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        user_defined_symbols=["\n", "\n\n", "\u2581\u2581", "\u2581\u2581\u2581", "<table>"],
        pad_id=0,
        eos_id=1,
        bos_id=2,
        unk_id=3,
        bos_piece="<bos>",
        eos_piece="<eos>",
        minloglevel=2,
    )
    (DATA / "tokenizers/gemma").mkdir(exist_ok=True)
    (DATA / "tokenizers/gemma/tokenizer.model").write_bytes(written.getvalue())
    model = sentencepiece.SentencePieceProcessor(model_proto=written.getvalue())
    # SentencePiece spells out a typed special token, which transformers and we do not.
    texts = [text for text in TEXTS if "<pad>" not in text and "<unk>" not in text]
    texts += ["a  b   c    d     e", " \n\n\n<table> x ", "aaaaaaa bananana"]
    cases = [{"text": text, "ids": model.encode(text, add_bos=True)} for text in texts]
    (DATA / "gemma_spiece.json").write_text(json.dumps(cases) + "\n")


def check_forms() -> None:
    """The library has converters for these. Those for the other parts are among its scripts, which pip leaves out."""
    sys.path.append("tests/cli")
    forms = importlib.import_module("forms")
    for folder, form, convert in [
        (WAN / "transformer", forms.wan_transformer, converters.convert_wan_transformer_to_diffusers),
        (LTX / "audio_vae", forms.ltx_audio_vae, converters.convert_ltx2_audio_vae_to_diffusers),
    ]:
        original, expected = form(folder), forms.weights_of(folder)
        back = convert(dict(original))
        if back.keys() != expected.keys() or any((back[name] != expected[name]).any() for name in back):
            sys.exit(f"{folder}: diffusers reads it otherwise: {sorted(back.keys() ^ expected.keys())[:4]}")
        print(f"{folder}: {len(back)} tensors come back")


if __name__ == "__main__":
    record_bpe()
    check_forms()
