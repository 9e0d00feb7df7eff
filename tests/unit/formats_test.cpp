#include <fcntl.h>
#include <unistd.h>
#include <filesystem>

#include "core/noise.h"
#include "formats/integrity.h"
#include "formats/json.h"
#include "formats/staging.h"
#include "platform/descriptor.h"
#include "support.h"

namespace mutoscope {
namespace {

std::string with_header(const std::string& header, size_t data_bytes) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), 8) + header + std::string(data_bytes, '\0');
}

std::string entry(const std::string& name, const std::string& shape, const std::string& offsets) {
  return "\"" + name + R"(":{"dtype":"F32","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}";
}

TEST(Safetensors, RoundTrips) {
  Noise noise(0);
  const Tensors written{{"a", convert(noise.normal({3}), DType::bf16)},
                        {"empty", Tensor::zeros({0, 4})},
                        {"scalar", noise.normal({})},
                        {"unaligned", noise.normal({2, 5})}};
  const auto [tensors, metadata] = read_safetensors(File::in_memory("x", serialize(written, {{"key", "value"}})));
  EXPECT_EQ(metadata, (Metadata{{"key", "value"}}));
  for (const auto& [name, tensor] : written) {
    EXPECT_EQ(tensors.at(name).shape, tensor.shape());
    EXPECT_EQ(values_of(tensors.at(name).view()), values_of(tensor));
  }
}

TEST(Safetensors, NamesTheFileAndWhatIsWrongWithIt) {
  const std::string one = "{" + entry("a", "[2]", "[0,8]") + "}";
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "is empty"},
      {"ab", "too short"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"},
      {"\n  <!DOCTYPE html><html>", "HTML page"},
      {"PK\x03\x04 and so on", "zip archive"},
      {"GGUF and so on", "GGUF"},
      {std::string(64, '\xff'), "claims a header of"},
      {with_header(one, 8).substr(0, 20), "truncated in its header"},
      {with_header(one, 7), "is truncated"},
      {with_header(one, 9), "trailing bytes"},
      {with_header("{\"a\":", 0), "invalid JSON"},
      {with_header("[]", 0), "must be an object"},
      {with_header("{\"a\":" + std::string(100000, '['), 0), "nested too deeply"},
      {with_header("{" + entry("a", "[3]", "[0,8]") + "}", 8), "needs 12"},
      {with_header("{" + entry("a", "[-2]", "[0,8]") + "}", 8), "must be from 0"},
      {with_header("{" + entry("a", "[2]", "[8,0]") + "}", 8), "must be from 8"},
      {with_header("{" + entry("a", "[4294967296,4294967296]", "[0,0]") + "}", 0), "overflows"},
      {with_header("{" + entry("a", "[0,1e30]", "[0,0]") + "}", 0), "overflows"},
      {with_header("{" + entry("a", "[1000000000000]", "[0,4000000000000]") + "}", 8), "is truncated"},
      {with_header("{" + entry("a", "[2]", "[0,8]") + "," + entry("b", "[2]", "[4,12]") + "}", 12), "overlap"},
      {with_header("{" + entry("a", "[2]", "[4,12]") + "}", 12), "gap"},
      {with_header(R"({"a":{"dtype":"Q4","shape":[],"data_offsets":[0,0]}})", 0), "'Q4'"}};
  for (const auto& [bytes, words] : cases) {
    const auto read = [&bytes] { read_safetensors(File::in_memory("bad.safetensors", bytes)); };
    EXPECT_TRUE(is_refused(read, words));
    EXPECT_TRUE(is_refused(read, "bad.safetensors: "));
  }
}

TEST(Json, NamesTheKeyThatIsWrong) {
  const Json config = Json::parse("\xef\xbb\xbf{\"a\": {\"list\": [1, \"x\"]},\r\n \"none\": null}", "config.json");
  EXPECT_EQ(config["a"]["list"].at(0).dimension(), 1);
  EXPECT_EQ(config["none"].dimension_or(7), 7);
  EXPECT_TRUE(is_refused([&] { config["a"]["list"].at(1).number(); }, "config.json: 'a.list[1]' must be a number"));
  EXPECT_TRUE(is_refused([&] { config["b"]["c"].string(); }, "'b.c' is missing"));
  EXPECT_TRUE(is_refused([] { Json::parse("{\n\n,}", "config.json"); }, "line 3"));
}

TEST(Checkpoint, PrefersThePlainVariant) {
  const TemporaryFolder folder;
  folder.write("model.fp16.safetensors", serialize({{"half", Tensor::zeros({1})}}));
  EXPECT_TRUE(open_checkpoint(Folder(folder.path())).tensors.contains("half"));
  folder.write("model.safetensors.index.fp16.json", "{}");
  folder.write("model.safetensors", serialize({{"plain", Tensor::zeros({1})}}));
  EXPECT_TRUE(open_checkpoint(Folder(folder.path())).tensors.contains("plain"));
}

TEST(Checkpoint, RefusesABadIndex) {
  const TemporaryFolder folder;
  const auto open = [&] { open_checkpoint(Folder(folder.path())); };
  EXPECT_TRUE(is_refused(open, "weights are missing"));
  folder.write("model-00001-of-00002.safetensors", serialize({{"a", Tensor::zeros({1})}}));
  EXPECT_TRUE(is_refused(open, "model.safetensors.index.json, is missing"));
  folder.write("model.safetensors.index.json", R"({"weight_map": {"b": "model-00001-of-00002.safetensors"}})");
  EXPECT_TRUE(is_refused(open, "lacks 'b'"));
  folder.write("model.safetensors.index.json", R"({"weight_map": {"a": "../model.safetensors"}})");
  EXPECT_TRUE(is_refused(open, "not a file beside the index"));
}

TEST(File, ReadsZerosWhereItIsCutShortAndSaysSo) {
  const TemporaryFolder folder;
  const std::string path = folder.write("weights", std::string(1 << 20, 'w'));
  const File file = File::open(path);
  std::filesystem::rename(path, path + ".moved");
  EXPECT_NO_THROW(file.finish_reading());
  std::filesystem::resize_file(path + ".moved", 10);
  EXPECT_EQ(file.contents().back(), '\0');
  EXPECT_THROW(file.finish_reading(), FileChanged);
}

TEST(Descriptor, NeverTakesAStandardStreamsNumber) {
  const TemporaryFolder folder;
  const std::string path = folder.write("file", "a");
  const Descriptor input(dup(STDIN_FILENO));
  close(STDIN_FILENO);
  const Descriptor file(open(path.c_str(), O_RDONLY));
  dup2(input.get(), STDIN_FILENO);
  EXPECT_GT(file.get(), STDERR_FILENO);
}

// Stores hold fingerprints, so their jobs would wait for ever if these changed.
TEST(Fingerprint, IsAsTheFormatDefinesIt) {
  std::string large(3'000'000, ' ');
  for (size_t i = 0; i < large.size(); ++i) large[i] = static_cast<char>(i % 251);
  EXPECT_EQ(fingerprint_of({.sources = {File::in_memory("a", "abc")}}), "b7de2a00bfac2086");
  EXPECT_EQ(fingerprint_of({.sources = {File::in_memory("a", large), File::in_memory("b", "abc")}}),
            "495e40bbcf3165ad");
}

TEST(OutputFile, AppearsWholeOrNotAtAll) {
  const TemporaryFolder folder;
  const std::string path = folder.write("out", "old");
  OutputFile(path).write("abandoned");
  EXPECT_EQ(File::open(path).contents(), "old");
  {
    OutputFile file(path);
    file.write("new");
    file.publish();
  }
  EXPECT_EQ(File::open(path).contents(), "new");
  EXPECT_EQ(Folder(folder.path()).list(), std::vector<std::string>{"out"});
  EXPECT_TRUE(is_refused([&] { check_writable(path, int64_t{1} << 60, {}); }, "no space"));
}

}  // namespace
}  // namespace mutoscope
