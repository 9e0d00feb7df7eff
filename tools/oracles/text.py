"""Writes what transformers and diffusers make of varied text: cleaned prompts, token ids and T5's embeddings.

python -m tools.oracles.text
"""

import io
import json
import random
import tempfile
from pathlib import Path

import sentencepiece
import torch
from diffusers.pipelines.wan.pipeline_wan import prompt_clean
from safetensors.torch import save_file
from sentencepiece import sentencepiece_model_pb2
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer, T5EncoderModel

DATA = Path("tests/data")
TEXTS = [
    "",
    " ",
    "A red fox runs across the snow, while the camera follows it from behind the trees.",
    "  two  spaces,\ta tab,\na new line and a trailing space ",
    "色调艳丽，过曝，静态，细节模糊不清（最差质量）！一只猫在雨中跳舞。",
    "東京の夜景、ネオンが光る ｶﾞﾗｽのﾋﾞﾙ ＡＢＣ１２３",
    "서울의 밤, 비 내리는 거리 \u1112\u1161\u11ab",
    "a fox 🦊🦊 and a family 👨‍👩‍👧‍👦, 👍🏽 🇯🇵 ❤️ #️⃣",
    "café cre\u0300me brûlée Straße İstanbul Ångström ª\u0301 e\u0301\u0323",
    "под луной · قطة تحت المطر · बारिश में बिल्ली · แมวกลางสายฝน",
    "ﬁne ﬂight ½ ㎏ ① ™ … x² ǆ ŉ ﬅ Ⅷ",
    "“curly” and ‘single’ quotes, it’s — a dash",
    "no\u00a0break, zero\u200bwidth, ideographic\u3000space, soft\u00adhyphen\ufeff\u200b",
    "ends</s> here <pad><unk> and <extra_id_0> <extra_id_12>x <extra_id_ </s",
    "▁marks ▁▁ inside▁words",
    "bell\x07 null\x00 escape\x1b[31m delete\x7f separator\x1f\u2028",
    "&amp;amp; &lt;b&gt; &eacute; &#233; &#x1F98A; &#150; &#0; &#99999999999; "
    "&notit; &copy2 &nosuch; AT&T &; &#; &NotEqualTilde;",
    "3.14159, 1,000,000 and 2026-12-25; https://example.com/a_b?c=d",
    "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa !!!!!!!!!!!!!!!!!!!!!!!!!",
    "The camera pans slowly over hills, rivers and 12 small villages at dawn. " * 45,
]


def mixtures(count: int) -> list[str]:
    """Scraps of the texts joined at random, to reach the corners that nobody would write."""
    rng = random.Random(0)

    def scrap() -> str:
        text = rng.choice(TEXTS[1:])
        start = rng.randrange(len(text))
        return text[start : start + rng.randint(1, 9)]

    return ["".join(scrap() for _ in range(rng.randint(1, 6))) for _ in range(count)]


def small_charsmap() -> bytes:
    rules = {"ﬁ": "fi", "，": ",", "e\u0300": "è", "ｶﾞ": "ガ", "ｶ": "カ", "ª": "a", "\u200b": " ", "\x07": "", "\t": " "}
    with tempfile.NamedTemporaryFile("w") as table:
        for pair in rules.items():
            print(*(" ".join(f"{ord(c):X}" for c in side) for side in pair), sep="\t", file=table, flush=True)
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(TEXTS[2:3]), model_writer=model, model_type="char", normalization_rule_tsv=table.name
        )
    return bytes(sentencepiece_model_pb2.ModelProto.FromString(model.getvalue()).normalizer_spec.precompiled_charsmap)


def small_tokenizers() -> dict[str, Tokenizer]:
    """Between them they have every stage and option that the reader supports."""
    rng = random.Random(1)
    corpus = " ".join(TEXTS[2:11]).replace(" ", "▁")
    pieces = sorted(
        {corpus[i : i + rng.randint(1, 4)] for i in rng.sample(range(len(corpus)), 260)} | set("▁aefi,カガè")
    )
    vocabulary = [(special, 0.0) for special in ("<pad>", "</s>", "<unk>")]
    vocabulary += [(piece, -rng.randint(8, 40) / 4) for piece in pieces]

    compiled = Tokenizer(models.Unigram(vocabulary, unk_id=2))
    compiled.normalizer = normalizers.Sequence(
        [
            normalizers.Precompiled(small_charsmap()),
            normalizers.Strip(left=False),
            normalizers.Replace(Regex(" {2,}"), "▁"),
        ]
    )
    compiled.pre_tokenizer = pre_tokenizers.Metaspace()
    compiled.add_special_tokens(["<pad>", "</s>", "<unk>", "<extra_id_1", "<extra_id_12>"])
    compiled.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])

    fallback = Tokenizer(
        models.Unigram(vocabulary + [(f"<0x{b:02X}>", 0.0) for b in range(240)], 2, byte_fallback=True)
    )
    fallback.normalizer = normalizers.Sequence(
        [normalizers.NFKC(), normalizers.Lowercase(), normalizers.Replace(".", "")]
    )
    fallback.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    fallback.add_special_tokens([AddedToken("<pad>", lstrip=True), AddedToken("</s>", rstrip=True)])
    fallback.add_tokens([AddedToken("FOX", normalized=True)])
    fallback.post_processor = processors.TemplateProcessing(
        single="<pad> $A </s>", special_tokens=[("<pad>", 0), ("</s>", 1)]
    )

    words = Tokenizer(models.Unigram(vocabulary, unk_id=2))
    words.normalizer = normalizers.Sequence([normalizers.NFD(), normalizers.Prepend("a")])
    words.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])

    # Trained on a few of the texts, so that the others have unknown characters.
    pairs = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True))
    pairs.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    pairs.train_from_iterator(TEXTS[2:4] + TEXTS[-3:], trainers.BpeTrainer(vocab_size=200, special_tokens=["<unk>"]))
    return {"compiled": compiled, "fallback": fallback, "words": words, "pairs": pairs}


def main() -> None:
    texts = TEXTS + mixtures(100)
    expected = {"texts": texts, "cleaned": [prompt_clean(text) for text in texts]}
    ids = {}
    for name, small in small_tokenizers().items():
        (DATA / "tokenizers" / name).mkdir(parents=True, exist_ok=True)
        small.save(str(DATA / "tokenizers" / name / "tokenizer.json"), pretty=False)
        small.enable_truncation(64)
        ids[name] = [small.encode(text).ids for text in texts]
    wan = AutoTokenizer.from_pretrained("tests/cases/wan/t2v/tokenizer")
    ids["wan"] = wan(texts, truncation=True, max_length=64).input_ids
    gemma = AutoTokenizer.from_pretrained("tests/cases/ltx2/dev/tokenizer")
    ids["gemma"] = gemma(texts, truncation=True, max_length=64).input_ids
    trained = AutoTokenizer.from_pretrained("google/flan-t5-small")
    ids["flan-t5-small"] = trained(texts, truncation=True, max_length=512).input_ids
    (DATA / "text.json").write_text(json.dumps({**expected, "ids": ids}, separators=(",", ":")) + "\n")

    # Padded and masked, as the pipeline runs it. Every 32nd channel is enough to keep.
    batch = trained(TEXTS, padding="max_length", truncation=True, max_length=512, return_tensors="pt")
    with torch.no_grad():
        states = T5EncoderModel.from_pretrained("google/flan-t5-small")(**batch).last_hidden_state
    kept = {str(i): states[i, : mask.sum(), ::32].contiguous() for i, mask in enumerate(batch.attention_mask)}
    save_file(kept, DATA / "flan_t5_small.safetensors")


if __name__ == "__main__":
    main()
