// Names on Hugging Face in the public API, from a cache that is already filled. tests/cli has the downloading.
#include <cstdlib>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "hub/name.h"
#include "output/output.h"
#include "settings/record.h"
#include "support.h"

namespace mutoscope {
namespace {

namespace fs = std::filesystem;

TEST(Hub, TellsNamesFromPaths) {
  const hub::Name name = hub::name_in("Wan-AI/Wan2.1_x@v1.0/vae/a b.safetensors").value();
  EXPECT_EQ(name.repository, "Wan-AI/Wan2.1_x");
  EXPECT_EQ(name.revision, "v1.0");
  EXPECT_EQ(name.path, "vae/a b.safetensors");
  EXPECT_EQ(hub::name_in("owner/name/").value().revision, "main");
  for (const char* path : {"", "demo", "/owner/name", "./name", "../name", "~/name", "owner/", "a@b/c", "a/b@",
                           "a/b@..", "a/b/../c", "a/b//c", "a--b/c", "a/b?c", "loras/ink.safetensors"})
    EXPECT_FALSE(hub::name_in(path)) << path;
}

TEST(Hub, APipelineTakesNamesAndItsOutputRecordsThem) {
  const TemporaryFolder cache;
  const std::string commit(40, 'a');
  const fs::path repository = fs::path(cache.path()) / "models--acme--wan";
  fs::create_directories(repository / "refs");
  fs::create_directories(repository / "snapshots");
  cache.write("models--acme--wan/refs/main", commit);
  fs::copy(test_path("cases/wan/t2v_odd_heads"), repository / "snapshots" / commit, fs::copy_options::recursive);
  fs::copy(test_path("cases/wan_lora/first.safetensors"), repository / "snapshots" / commit);
  setenv("HF_HUB_CACHE", cache.path().c_str(), 1);
  setenv("HF_HUB_OFFLINE", "1", 1);

  EXPECT_TRUE(is_refused([] { Pipeline({.model = "acme/other"}); }, "not in the cache"));
  Pipeline pipeline({.model = "acme/wan"});
  pipeline.bind({{pipeline.add_adapter("acme/wan/first.safetensors", {.strength = 0.5})}});
  const std::string prompt("a\0fox", 5);
  const std::string output = cache.path() + "/fox.safetensors";
  pipeline.generate({.prompt = prompt, .width = 16, .height = 16, .frames = 1, .steps = 1, .output = output});

  const nlohmann::ordered_json record = parse_record(read_record(output, {}).value());
  EXPECT_EQ(record.at("model"), "acme/wan@" + commit);
  EXPECT_EQ(record.at("prompt"), prompt);
  EXPECT_EQ(record.at("adapters").at(0).at("name"), "acme/wan@" + commit + "/first.safetensors");
  EXPECT_EQ(record.at("adapters").at(0).at("strengths").at(0), 0.5);
}

}  // namespace
}  // namespace mutoscope
