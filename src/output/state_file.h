#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/planner.h"
#include "formats/safetensors.h"
#include "output/journal.h"

// A run's state is a safetensors file beside its output, which docs/formats.md describes.
namespace mutoscope {

// Facts are compared key by key, so that a message can name the one that differs.
using Facts = std::map<std::string, std::string>;

// A Machine is whatever decides a video's bits besides its job.
struct Machine {
  std::string version;
  std::string backend;
  std::string device;
  std::string type;
  int64_t ranks = 1;
  int64_t guidance_ranks = 1;
  int64_t sequence_ranks = 1;
};

struct StateHeader {
  std::string run;  // The run's journal has this random name too.
  std::string job;  // This is the job's JSON form, with absolute paths.
  // The settings are those of the request, with a checksum in place of each file. The model has a fingerprint for each
  // part.
  Facts settings;
  Facts model;
  Facts resolved;  // These are the settings with the model's defaults, once those are known.
  Machine machine;
  std::string old_output;  // This tells the file that the run meant to replace from any later one.

  // A resumed run repeats these choices.
  std::optional<std::string> rewritten_prompt;
  std::optional<int64_t> predicted_frames;
  TileSides tiles;

  int64_t step = 0;
  bool is_sampled = false;  // Only the decoding is left.
  Journal::Mark finished;
};

std::string text_of(const StateHeader& header);
StateHeader header_in(const std::string& text, const std::string& source);

struct StoredState {
  std::string path;
  uint64_t inode;
  StateHeader header;
  std::map<std::string, StoredTensor> tensors;
};

// The states of clip.mp4 are clip.mp4.state, clip.mp4-2.state and so on. The newest comes first.
std::vector<std::string> states_of(const std::string& output);
bool has_name_of_state(std::string_view path);
// Every byte is checked. A damaged state, or one of a later version, throws an InputError that names it.
StoredState read_state(const std::string& path, const std::stop_token& stop);

// A StateFile is one run's state, which stays locked as long as this object lives.
class StateFile {
 public:
  using Sink = std::function<void(const Tensor& contiguous)>;

  explicit StateFile(std::string output) : output_(std::move(output)) {}

  // The path is empty until a state has been written or adopted.
  const std::string& path() const { return path_; }
  // The result is false if another run has the state, or has had it since it was read.
  bool adopt(const StoredState& stored);
  // `fill` gives the sink the entries' tensors in order. If this throws, the last state stays as it was.
  void write(const StateHeader& header, std::vector<TensorEntry> entries, const std::function<void(const Sink&)>& fill);
  void remove();

 private:
  std::string output_;
  std::string path_;
  Descriptor lock_;
};

}  // namespace mutoscope
