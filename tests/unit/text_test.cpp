// Against what tools/oracles/text.py and captions.py recorded.
#include <algorithm>
#include <iostream>
#include "backends/select.h"
#include "families/magi/caption.h"
#include "platform/machine.h"
#include "support.h"
#include "text/prompt.h"
#include "text/t5.h"
#include "text/tokenizer.h"

namespace mutoscope {
namespace {

class Text : public testing::Test {
 protected:
  std::string text(size_t index) const { return recorded["texts"].at(index).string(); }

  void expect_recorded_ids(const std::string& name, const std::string& folder, int64_t most_tokens) const {
    const Tokenizer tokenizer{Folder(folder)};
    ASSERT_GT(recorded["ids"][name].size(), 100);
    for (size_t i = 0; const Json& ids : recorded["ids"][name].items()) {
      TokenIds expected;
      for (const Json& id : ids.items()) expected.push_back(id.integer(0, 1 << 20));
      EXPECT_EQ(tokenizer.encode(text(i), most_tokens).ids, expected) << name << ": " << text(i);
      ++i;
    }
  }

  Json recorded = Json::parse(File::open(test_path("data/text.json")));
};

TEST_F(Text, PromptsAreCleanedAsInDiffusers) {
  for (size_t i = 0; i < recorded["texts"].size(); ++i)
    EXPECT_EQ(clean_prompt(text(i)), recorded["cleaned"].at(i).string());
}

TEST_F(Text, EveryStageOfTheTokenizerMatches) {
  for (const std::string name : {"compiled", "fallback", "words", "pairs"}) {
    expect_recorded_ids(name, test_path("data/tokenizers/" + name), 64);
  }
  expect_recorded_ids("wan", test_path("cases/wan/t2v/tokenizer"), 64);
  expect_recorded_ids("gemma", test_path("cases/ltx2/dev/tokenizer"), 64);
}

// umT5 has <unk> at 3. transformers 5 takes it to be at 2, as in T5; earlier versions and Wan's own code follow the
// file.
TEST_F(Text, TheUnknownTokenIsTheFiles) {
  const TemporaryFolder folder;
  folder.write("tokenizer_config.json", R"({"tokenizer_class": "T5Tokenizer"})");
  folder.write(
      "tokenizer.json",
      R"({"model": {"unk_id": 3, "vocab": [["<pad>", 0], ["</s>", 0], ["<s>", 0], ["<unk>", 0], ["a", -1]]}})");
  EXPECT_EQ(Tokenizer(Folder(folder.path())).encode("a🦙🦙a", 8).ids, (TokenIds{4, 3, 4}));
}

TEST_F(Text, OtherKindsOfTokenizerAreRefused) {
  const TemporaryFolder folder;
  const auto read = [&] { Tokenizer{Folder(folder.path())}; };
  folder.write("tokenizer.json", R"({"model": {"type": "WordPiece"}})");
  EXPECT_TRUE(is_refused(read, "'model.type' is 'WordPiece'"));
  folder.write("tokenizer.json", R"({"normalizer": {"type": "BertNormalizer"}})");
  EXPECT_TRUE(is_refused(read, "'BertNormalizer'"));
}

TEST(Caption, IsCleanedAsInDiffusers) {
  const auto captions = Json::parse(File::open(test_path("data/captions.json"))).members();
  ASSERT_GT(captions.size(), 100);
  for (const auto& [caption, cleaned] : captions) EXPECT_EQ(clean_caption(caption), cleaned.string()) << caption;
}

TEST(Caption, KeepsWhatFollowsAnOpenBracket) { EXPECT_EQ(clean_caption("X<Y on a board"), "x<y on a board"); }

TEST(Spiece, GivesTheIdsOfTransformers) {
  const Json recorded = Json::parse(File::open(test_path("data/spiece.json")));
  ASSERT_EQ(recorded["cases"].members().size(), 4);
  for (const auto& [name, one] : recorded["cases"].members()) {
    const TemporaryFolder folder;
    EXPECT_FALSE(Tokenizer::is_in(Folder(folder.path())));
    folder.write("spiece.model", File::open(test_path("data/tokenizers/spiece/spiece.model")).contents());
    for (const auto& [file, contents] : one["files"].members()) folder.write(file, contents.string());
    EXPECT_TRUE(Tokenizer::is_in(Folder(folder.path())));
    const Tokenizer tokenizer{Folder(folder.path())};
    EXPECT_GT(tokenizer.held_bytes(), 0);
    for (size_t i = 0; const Json& text : recorded["texts"].items()) {
      TokenIds expected;
      for (const Json& id : one["ids"].at(i++).items()) expected.push_back(id.integer(0, 1 << 20));
      EXPECT_EQ(tokenizer.encode(text.string(), 64).ids, expected) << name << ": " << text.string();
    }
  }
}

TEST(Spiece, ABpeModelGivesTheIdsOfSentencePiece) {
  const Tokenizer tokenizer{Folder(test_path("data/tokenizers/gemma"))};
  const Json cases = Json::parse(File::open(test_path("data/gemma_spiece.json")));
  ASSERT_GT(cases.size(), 10);
  for (const Json& one : cases.items()) {
    TokenIds expected;
    for (const Json& id : one["ids"].items()) expected.push_back(id.integer(0, 1 << 20));
    EXPECT_EQ(tokenizer.encode(one["text"].string(), 1 << 20).ids, expected) << one["text"].string();
  }
}

TEST(Spiece, GgufMetadataHoldsThePiecesWithTheirSpacesAsTyped) {
  Metadata metadata{{"tokenizer.ggml.model", "llama"},
                    {"tokenizer.ggml.tokens", R"(["<unk>", "<bos>", "a", "\u2581", "\u2581a", "  "])"},
                    {"tokenizer.ggml.scores", "[0, 0, -2, -3, -1, -1000]"},
                    {"tokenizer.ggml.token_type", "[2, 3, 1, 1, 1, 4]"}};
  const auto read = [&] { return Tokenizer(Checkpoint{"gemma.gguf", {}, {{"gemma.gguf", metadata}}}); };
  EXPECT_EQ(read().encode("a a  a?", 16).ids, (TokenIds{1, 2, 4, 5, 2, 0}));
  metadata["tokenizer.ggml.scores"] = "[0]";
  EXPECT_TRUE(is_refused(read, "tokenizer.ggml.scores"));
}

TEST(Spiece, RefusesDamageAndOtherModels) {
  const std::string whole(File::open(test_path("data/tokenizers/spiece/spiece.model")).contents());
  const TemporaryFolder folder;
  const auto read = [&] { Tokenizer{Folder(folder.path())}; };
  for (size_t length = 0; length < whole.size(); length += 11) {
    folder.write("spiece.model", whole.substr(0, length));
    EXPECT_TRUE(is_refused(read, "spiece.model: is damaged")) << length;
  }
  folder.write("spiece.model", whole + "\x12\x02\x18\x02");  // the trainer's model type is BPE
  EXPECT_TRUE(is_refused(read, "not a Unigram model"));
  folder.write("spiece.model", whole);
  folder.write("tokenizer_config.json", R"({"tokenizer_class": "AlbertTokenizer"})");
  EXPECT_TRUE(is_refused(read, "'AlbertTokenizer'"));
}

TEST_F(Text, TrainedFlanT5MatchesTransformers) {
  const Folder folder(environment_variable("MUTOSCOPE_TRAINED_T5"));
  if (!folder.has("model.safetensors"))
    GTEST_SKIP() << "`make trained-t5` downloads google/flan-t5-small for this test";
  expect_recorded_ids("flan-t5-small", folder.path(), 512);

  const Tensors expected = load_tensors(test_path("data/flan_t5_small.safetensors"));
  const Tokenizer tokenizer(folder);
  std::vector<TokenIds> texts(expected.size());
  for (size_t i = 0; i < texts.size(); ++i) texts[i] = tokenizer.encode(text(i), 512).ids;
  Ops ops = create_ops("cpu", "f32", 2);
  WeightSet weights(ops, open_checkpoint(folder));
  const T5Encoder encoder(T5Config::read(Json::parse(folder.open("config.json"))), weights);
  double worst = 0;
  for (size_t i = 0; const Tensor& embeddings : encoder.encode(texts, [](double) {})) {
    const double error = relative_error(embeddings.unflatten(1, {16, 32}).select(2, 0), expected.at(std::to_string(i)));
    EXPECT_LT(error, 1e-5) << text(i);
    worst = std::max(worst, error);
    ++i;
  }
  std::cout << "worst relative error: " << worst << '\n';
  EXPECT_EQ(weights.loaded_bytes(), 0);
}

}  // namespace
}  // namespace mutoscope
