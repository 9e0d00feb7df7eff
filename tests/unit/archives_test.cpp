// Torch's and NumPy's files: those that tools/oracles/files.py wrote, and hostile ones that are put together here.
#include <filesystem>
#include <fstream>

#include "core/text.h"
#include "formats/npz.h"
#include "support.h"

namespace mutoscope {
namespace {

using namespace std::string_literals;

File data_file(const std::string& name) { return File::open(test_path("data/files/" + name)); }

std::string number(uint64_t value, size_t width) { return {reinterpret_cast<const char*>(&value), width}; }
std::string zeros(size_t count) { return std::string(count, '\0'); }

// A zip64 archive as two strings, which go before and after a hole of `hole` bytes at the start of its last entry.
std::pair<std::string, std::string> zip_around(const std::vector<std::pair<std::string, std::string>>& entries,
                                               uint64_t hole) {
  std::string body;
  std::string directory;
  for (const auto& [name, contents] : entries) {
    const uint64_t size = contents.size() + (name == entries.back().first ? hole : 0);
    directory +=
        concat("PK\x01\x02", zeros(16), number(-1, 8), number(name.size(), 2), number(28, 2), zeros(10), number(-1, 4),
               name, number(1, 2), number(24, 2), number(size, 8), number(size, 8), number(body.size(), 8));
    body += concat("PK\x03\x04", zeros(22), number(name.size(), 2), zeros(2), name, contents);
  }
  const size_t cut = body.size() - entries.back().second.size();
  const uint64_t start = body.size() + hole;
  return {body.substr(0, cut),
          concat(body.substr(cut), directory, "PK\x06\x06", zeros(28), number(entries.size(), 8),
                 number(directory.size(), 8), number(start, 8), "PK\x06\x07", zeros(4),
                 number(start + directory.size(), 8), zeros(4), "PK\x05\x06", std::string(16, '\xff'), zeros(2))};
}

File zip_of(const std::vector<std::pair<std::string, std::string>>& entries) {
  const auto [before, after] = zip_around(entries, 0);
  return File::in_memory("bad", before + after);
}

std::string pickled(const std::string& text) { return "X" + number(text.size(), 4) + text; }
std::string pickled(int64_t value) { return "\x8a\x08" + number(value, 8); }

std::string pickled_tensor(int64_t offset, const Shape& shape, const Shape& strides, const std::string& key = "0") {
  std::string sizes;
  for (const Shape* list : {&shape, &strides}) {
    sizes += "(";
    for (const int64_t size : *list) sizes += pickled(size);
    sizes += "t";
  }
  return concat("ctorch._utils\n_rebuild_tensor_v2\n((", pickled("storage"), "ctorch\nFloatStorage\n", pickled(key),
                "NNtQ", pickled(offset), sizes, "NNtR");
}

std::string pickled_dictionary(const std::string& key, const std::string& value) {
  return "}" + pickled(key) + value + "s";
}

TEST(TorchFile, ReadsWhatTorchWrote) {
  const Checkpoint expected = open_checkpoint(data_file("varied.safetensors"));
  for (const auto& [file, prefix] :
       {std::pair{"varied.pt", ""}, {"training.pt", "model."}, {"protocol4.pt", "model."}}) {
    const Checkpoint checkpoint = open_checkpoint(data_file(file));
    EXPECT_EQ(checkpoint.tensors.size(), expected.tensors.size());
    for (const auto& [name, wanted] : expected.tensors) {
      const StoredTensor& stored = checkpoint.tensors.at(prefix + name);
      EXPECT_EQ(stored.dtype, wanted.dtype) << name;
      EXPECT_EQ(stored.shape, wanted.shape) << name;
      EXPECT_EQ(values_of(stored.view()), values_of(wanted.view())) << name;
      const bool strided = name == "columns" || name == "transposed" || name == "expanded" || name == "channels_last";
      EXPECT_EQ(stored.file.is_mapped(), !strided) << name;
    }
  }
}

TEST(TorchFile, MapsATensorBeyondFourGigabytes) {
  constexpr int64_t kHole = int64_t{5} << 30;
  const auto [before, after] =
      zip_around({{"x/data.pkl", pickled_dictionary("a", pickled_tensor(kHole / 4, {1}, {1})) + "."},
                  {"x/data/0", number(std::bit_cast<uint32_t>(2.5F), 4)}},
                 kHole);
  const TemporaryFolder folder;
  const std::string path = folder.write("pytorch_model.bin", before);
  std::filesystem::resize_file(path, before.size() + kHole);
  std::ofstream(path, std::ios::app) << after;
  const StoredTensor stored = open_checkpoint(Folder(folder.path())).tensors.at("a");
  EXPECT_EQ(stored.offset, before.size() + kHole);
  EXPECT_EQ(values_of(stored.view()), std::vector{2.5F});
}

TEST(TorchFile, RefusesCodeAndOtherFormats) {
  EXPECT_TRUE(is_refused([] { open_checkpoint(data_file("object.pt")); }, "'argparse.Namespace'"));
  EXPECT_TRUE(is_refused([] { open_checkpoint(data_file("old.pt")); }, "before 1.6"));
  EXPECT_TRUE(is_refused([] { open_checkpoint(data_file("stored.npz")); }, "not one that torch.save wrote"));
  const File whole = data_file("varied.pt");
  for (size_t length = 4; length < whole.contents().size(); length += 7) {
    EXPECT_TRUE(is_refused([&] { open_checkpoint(File::in_memory("cut", whole.contents().substr(0, length))); },
                           "Download it again"));
  }
}

TEST(TorchFile, BoundsWhatAPickleCanAskFor) {
  constexpr int64_t kHuge = int64_t{1} << 62;
  const std::string good = pickled_tensor(0, {2, 2}, {2, 1});
  const auto one = [](const std::string& tensor) { return pickled_dictionary("a", tensor); };
  std::string doubling = "]q\x01";
  for (int i = 0; i < 100; ++i) doubling += "h\x01\x86q\x01";
  const std::vector<std::pair<std::string, std::string>> cases{
      {"cos\nsystem\n)R", "'os.system'"},
      {pickled("builtins") + pickled("eval") + "\x93", "'builtins.eval'"},
      {"(ios\nsystem\n", "instruction 105"},
      {"", "malformed"},
      {"h\x05", "malformed"},
      {"X\xff\xff\xff\xff", "malformed"},
      {"N)R", "malformed"},
      {"}(Nu", "malformed"},
      {std::string(5'000'000, '('), "too long"},
      {"N" + std::string(200'000, '\x85'), "no named tensors"},
      {doubling, "no named tensors"},
      {"}q\x01" + pickled("model") + "h\x01s", "no named tensors"},
      {pickled_dictionary("critic", one(good)), "first key is 'critic'"},
      {"}K\x01" + good + "s", "no name"},
      {one(good) + pickled("_fsdp_wrapped_module.a") + good + "s", "two tensors named 'a'"},
      {one(pickled_tensor(1, {2, 2}, {2, 1})), "past the end"},
      {one(pickled_tensor(0, {2}, {-1})), "negative"},
      {one(pickled_tensor(0, {2}, {})), "not described"},
      {one(pickled_tensor(0, {1}, {1}, "7")), "lacks 'x/data/7'"},
      {one(pickled_tensor(0, {0, kHuge, kHuge}, {0, 0, 0})), "overflows"},
      {one(pickled_tensor(kHuge, {3}, {kHuge})), "overflows"},
      {one(pickled_tensor(0, {1 << 20, 1 << 20}, {0, 0})), "repeat its data"},
      {one(pickled_tensor(0, Shape(17, 1), Shape(17, 1))), "too many axes"}};
  for (const auto& [pickle, words] : cases) {
    const File file = zip_of({{"x/data.pkl", pickle + "."}, {"x/data/0", zeros(16)}});
    EXPECT_TRUE(is_refused([&] { open_checkpoint(file); }, words));
  }
  const File big_endian = zip_of({{"x/data.pkl", one(good) + "."}, {"x/byteorder", "big"}});
  EXPECT_TRUE(is_refused([&] { open_checkpoint(big_endian); }, "big-endian"));
}

TEST(Npz, ReadsWhatNumPyWrote) {
  std::vector<float> expected(24);
  for (size_t i = 0; i < expected.size(); ++i) expected[i] = static_cast<float>(i) / 4;
  for (const File& file : {data_file("stored.npz"), data_file("deflated.npz")}) {
    for (const char* name : {"f2", "f4", "f8", "fortran"}) {
      const Tensor array = read_npz(file, name);
      EXPECT_EQ(array.shape(), (Shape{2, 3, 4}));
      EXPECT_TRUE(std::ranges::equal(array.floats(), expected)) << name;
    }
    EXPECT_EQ(values_of(read_npz(file, "scalar")), std::vector{1.5F});
    EXPECT_TRUE(is_refused([&] { read_npz(file, "i4"); }, "'<i4'"));
    EXPECT_TRUE(is_refused([&] { read_npz(file, "big"); }, "'>f4'"));
    EXPECT_TRUE(is_refused([&] { read_npz(file, "other"); }, "no array named 'other'"));
  }
}

TEST(Npz, RefusesDamage) {
  std::string bytes(data_file("deflated.npz").contents());
  bytes[100] ^= 1;
  EXPECT_TRUE(is_refused([&] { read_npz(File::in_memory("bad", bytes), "f2"); }, "can't be decompressed"));
  EXPECT_TRUE(is_refused([] { read_npz(File::in_memory("bad", "<html>"), "a"); }, "HTML page"));
  for (const auto& [shape, words] : {std::pair{"(3,)", "doesn't have the data"},
                                     {"(-2,)", "no shape"},
                                     {"(2", "no shape"},
                                     {"(0, 4611686018427387904)", "overflows"}}) {
    const std::string header = "{'descr': '<f4', 'shape': "s + shape;
    const File file = zip_of({{"a.npy", "\x93NUMPY\x01\0"s + number(header.size(), 2) + header + zeros(8)}});
    EXPECT_TRUE(is_refused([&] { read_npz(file, "a"); }, words));
  }
}

}  // namespace
}  // namespace mutoscope
